"""An environment's state, and its changes, as the text that a report shows."""

import json

from pydantic import JsonValue

from grpo_recipes.system.personal import find_personal
from grpo_recipes.system.secrets import flatten

_LONGEST = 3000


def as_text(state: JsonValue) -> str:
    return _cut(json.dumps(state, ensure_ascii=False))


def changes(before: JsonValue, after: JsonValue) -> str:
    old, new = flatten(before), flatten(after)
    lines = []
    for name in old | new:
        if name not in old or name not in new or old[name] != new[name]:
            was, now = (as_text(side[name]) if name in side else "(absent)" for side in (old, new))
            lines.append(f"{name or 'state'}: {was} → {now}")
    return _cut("\n".join(lines)) or "(none)"


def _cut(text: str) -> str:
    if len(text) <= _LONGEST:
        return text
    # The page would not know half an address for one.
    starts = [found.start for found in find_personal(text[: 2 * _LONGEST]) if found.start < _LONGEST < found.end]
    return f"{text[: min(starts, default=_LONGEST)]} … (eval_samples.jsonl has all of it)"
