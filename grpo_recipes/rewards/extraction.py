"""`reward=extraction`: every field must match. docs/tasks.md states the normalisation."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator
from decimal import Decimal

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.replies import find_json, gold

# A leading zero marks a code, such as 02134, and not a number.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,2}(,\d{3})+|[1-9]\d*)(\.\d+)?", re.ASCII)
_LONGEST_NUMBER = 100


class Extraction:
    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not (answer := gold(example, "fields")):
            return None
        try:
            found = json.loads(find_json(completion) or "null")
            given = set(_fields(found)) if isinstance(found, dict) else None
        except RecursionError:
            given = None
        if given is None:
            return Verdict(False, mistake="malformed")
        if given == (wanted := set(_fields(answer["fields"]))):
            return Verdict(True)
        mistake = "wrong_values" if dict(given).keys() == dict(wanted).keys() else "wrong_fields"
        return Verdict(False, mistake=mistake, credit=2 * len(given & wanted) / (len(given) + len(wanted)))

    def write_answer(self, example: Example) -> str | None:
        return json.dumps(answer["fields"], ensure_ascii=False) if (answer := gold(example, "fields")) else None


def normalised(text: str) -> Hashable:
    plain = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".,;: ").strip("\"'")
    return Decimal(plain.replace(",", "")) if len(plain) <= _LONGEST_NUMBER and _NUMBER.fullmatch(plain) else plain


def _fields(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Hashable]]:
    """A nested object's fields count one by one. An empty field is the same as one that is left out."""
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _fields(child, (*path, re.sub(r"[\s_-]+", "_", key.strip().casefold())))
    elif isinstance(value, list):
        items = [frozenset(_fields(item)) for item in value]
        if counted := Counter(filter(None, items)):
            yield path, frozenset(counted.items())
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield path, Decimal(str(value))
    elif value is not None and (text := normalised(str(value))) != "":
        yield path, text
