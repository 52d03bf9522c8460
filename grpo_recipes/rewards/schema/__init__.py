"""`reward=schema`: the reply's JSON or XML must be valid against the row's schema, and have the values asked for."""

import json
from dataclasses import dataclass
from xml.etree import ElementTree

from pydantic import JsonValue, PositiveFloat

from grpo_recipes.chat.markdown import fenced_blocks
from grpo_recipes.chat.replies import after_thinking, find_json, gold, request_of
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call
from grpo_recipes.rewards.schema.stated_values import as_json, count_met, is_blank, stated_values

KINDS = ("json_schema", "xsd")


@dataclass(frozen=True)
class Schema:
    seconds: PositiveFloat = 5

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        answer = gold(example, *KINDS)
        if not answer:
            return None
        if "xsd" in answer:
            kind, schema = "xsd", answer["xsd"]
            text = _find_xml(completion)
        else:
            kind, schema = "json_schema", json.dumps(answer["json_schema"])
            text = find_json(completion) or ""
        try:
            errors = call("schemas", "count_errors", kind, schema, text, seconds=self.seconds) if text else None
        except LimitExceeded:
            return Verdict(False, mistake="out_of_time_or_memory")
        if errors is None:
            return Verdict(False, mistake="malformed")
        if errors:
            return Verdict(False, mistake="invalid", credit=0.1 + 0.4 / errors)
        sample = _read(kind, answer.get("example") or "")
        given = _read(kind, text)
        stated = stated_values(sample, request_of(example))
        met = count_met(stated, given)
        wanted = count_met(stated, stated)
        if met < wanted:
            return Verdict(False, mistake="wrong_values", credit=0.5 + 0.4 * met / wanted)
        if is_blank(given) and not is_blank(sample):
            return Verdict(False, mistake="wrong_values", credit=0.5)
        return Verdict(True)

    def write_answer(self, example: Example) -> str | None:
        answer = gold(example, *KINDS)
        return answer.get("example") if answer else None


def _read(kind: str, text: str) -> JsonValue:
    """A reply gets here only once it is valid, so it has no entities."""
    try:
        return as_json(ElementTree.fromstring(text)) if kind == "xsd" else json.loads(text)
    except (ValueError, ElementTree.ParseError, RecursionError):
        return None


def _find_xml(completion: str) -> str:
    text = after_thinking(completion) or ""
    text = (fenced_blocks(text, "xml") or [text])[-1]
    return text[text.find("<") : text.rfind(">") + 1] if "<" in text else ""
