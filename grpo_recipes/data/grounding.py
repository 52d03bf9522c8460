"""Finds gold arguments that their prompt does not show. A model that is taught those learns to make values up."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from grpo_recipes.core.example import Example, Note
from grpo_recipes.system.personal import Masker
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

# A longer text is one that the agent words itself, such as a summary.
_MOST_WORDS = 4
_NAMED = 5
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_PUNCTUATION = re.compile(r"[\W_]+")


class UngroundedArguments:
    def __init__(self, counted: str = "examples") -> None:
        self._counted = counted
        self._examples = 0
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def record(self, example: Example) -> None:
        missing = _missing(example)
        if missing:
            self._examples += 1
        for name, value in missing.items():
            self._counts[name] += 1
            self._first.setdefault(name, f"{value!r:.40} in {example.id}")

    def report(self) -> Iterator[Note]:
        if not self._examples:
            return
        listed = [f"{name} in {count}, such as {self._first[name]}" for name, count in self._counts.most_common(_NAMED)]
        text = (
            f"{self._examples} {self._counted} have a gold argument that appears nowhere in the prompt: "
            f"{'; '.join(listed)}. "
            "Unless such a value can be worked out, add its source to the rows, or the model learns to invent it"
        )
        yield Note(visible(redact(Masker().mask(text))))


def _missing(example: Example) -> dict[str, object]:
    """By TOOL.ARGUMENT, a value that is not shown."""
    values = [
        (f"{call['name']}.{name}", value)
        for call in example.answer
        for name, argument in call["arguments"].items()
        for value in _values(argument)
    ]
    # Most values are copied as they stand, and are found without going through the whole prompt.
    values = [(name, value) for name, value in values if not _is_copied(value, example)]
    if not values:
        return {}
    calls = [message.get("tool_calls") for message in example.messages]
    texts = [message["content"] for message in example.messages]
    shown = "\n".join([*texts, json.dumps([calls, example.tools], ensure_ascii=False)])
    letters = _letters(shown)
    # A comma may part thousands, or the items of a list.
    numbers = {float(text) for text in _NUMBER.findall(f"{shown} {shown.replace(',', '')}")}

    def is_shown(value: str | float) -> bool:
        return _letters(value) in letters if isinstance(value, str) else abs(value) in numbers

    return {name: value for name, value in values if not is_shown(value)}


def _is_copied(value: str | float, example: Example) -> bool:
    text = str(value)
    for message in reversed(example.messages):
        content = message["content"]
        if text in content and (isinstance(value, str) or text in _NUMBER.findall(content)):
            return True
    return False


def _values(argument: object) -> Iterator[str | float]:
    """Nobody spells out a flag, a 0 or a 1."""
    if isinstance(argument, dict):
        argument = list(argument.values())
    if isinstance(argument, list):
        for item in argument:
            yield from _values(item)
    elif isinstance(argument, str):
        if len(argument.split()) <= _MOST_WORDS:
            yield argument
    elif isinstance(argument, int | float) and argument not in (0, 1):
        yield argument


def _letters(text: str) -> str:
    return _PUNCTUATION.sub("", text).casefold()
