"""`reward=schema`: the reply must hold JSON or XML that is valid against the row's schema."""

import json
from dataclasses import dataclass

from pydantic import PositiveFloat

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call
from grpo_recipes.rewards.replies import after_thinking, fenced_blocks, find_json, gold

KINDS = ("json_schema", "xsd")


@dataclass(frozen=True)
class Schema:
    seconds: PositiveFloat = 5

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not (answer := gold(example, *KINDS)):
            return None
        if "xsd" in answer:
            kind, schema, text = "xsd", answer["xsd"], _find_xml(completion)
        else:
            kind, schema, text = "json_schema", json.dumps(answer["json_schema"]), find_json(completion) or ""
        try:
            errors = call("schemas", "count_errors", kind, schema, text, seconds=self.seconds) if text else None
        except LimitExceeded:
            return Verdict(False, mistake="out_of_time_or_memory")
        if errors is None:
            return Verdict(False, mistake="malformed")
        return Verdict(False, mistake="invalid", credit=0.1 + 0.4 / errors) if errors else Verdict(True)

    def write_answer(self, example: Example) -> str | None:
        return answer.get("example") if (answer := gold(example, *KINDS)) else None


def _find_xml(completion: str) -> str:
    text = after_thinking(completion) or ""
    text = (fenced_blocks(text, ["xml"]) or [text])[-1]
    return text[text.find("<") : text.rfind(">") + 1] if "<" in text else ""
