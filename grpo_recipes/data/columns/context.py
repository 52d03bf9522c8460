"""Writes into the request what a row keeps beside it: a story, evidence, or the options to choose from."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from string import ascii_uppercase

from grpo_recipes.core.example import Example
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.parsing.values import BadRow, check_storable, first_of, is_blank, parsed

_BEFORE = (
    *("context", "body", "story", "passage", "paragraph", "background", "premise"),
    *("article", "document", "documents", "table", "text"),
)
_AFTER = ("evidence", "external_knowledge", "hint")
_OPTIONS = ("options", "choices", "answer_choices")
_ONE_OPTION_EACH = [
    *([f"{prefix}{letter}" for letter in "abcdefghij"] for prefix in ("", "option_", "option", "choice_", "op")),
    *([f"{prefix}{number}" for number in range(1, 11)] for prefix in ("option_", "option", "choice_", "choice")),
]
CONTEXT = (*_BEFORE, *_AFTER)
OPTIONS = (*_OPTIONS, *(name for names in _ONE_OPTION_EACH for name in names))
_EVERY_NAME = frozenset((*CONTEXT, *OPTIONS))
_LABELLED = re.compile(r"\s*\(?[A-Za-z]\s?[).:]")


def with_context(example: Example, row: TrackedCells) -> Example:
    """Only from columns that nothing else has read."""
    if _EVERY_NAME.isdisjoint(row) or example.messages[-1]["role"] != "user":
        return example
    request = example.messages[-1]["content"]
    shown = "\n".join(message["content"] for message in example.messages)

    def texts(names: tuple[str, ...]) -> dict[str, str]:
        found = {name: _text(dict.get(row, name)) for name in names if name not in row.read and first_of(row, name)}
        # A text that holds the request is the row as somebody formatted it, perhaps with the answer.
        new = {name: text for name, text in found.items() if text and text not in shown and request not in text}
        row.read.update(new)
        return new

    options, answer = _options(row, example.answer, shown)
    hints = [f"{name.replace('_', ' ').capitalize()}: {text}" for name, text in texts(_AFTER).items()]
    content = "\n\n".join(filter(None, [*texts(_BEFORE).values(), request, *hints, options]))
    check_storable(content)
    messages = [*example.messages[:-1], example.messages[-1] | {"content": content}]
    demonstration = example.demonstration if answer == example.answer else []
    return replace(example, messages=messages, answer=answer, demonstration=demonstration)


def _text(cell: object) -> str:
    if isinstance(cell, list) and all(isinstance(item, str) for item in cell):
        return "\n".join(cell).strip()
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str) if cell else ""
    return cell.strip() if isinstance(cell, str) else ""


def _options(row: TrackedCells, answer: object, shown: str) -> tuple[str, object]:
    """The options as lines, unless the prompt has `shown` them, and the answer in the form that they then call for."""
    column = first_of(row, *_OPTIONS)
    is_letter = isinstance(answer, str) and bool(re.fullmatch("[A-Ja-j]", answer))
    cell = _options_cell(row, column, is_letter)
    if isinstance(cell, dict):
        labels, texts = (cell["label"], cell["text"]) if {"label", "text"} <= cell.keys() else (cell, cell.values())
        lines = [f"{label}) {text}" for label, text in zip(labels, texts, strict=False) if not is_blank(text)]
        return _unless_shown(lines, map(str, texts), shown), answer
    if not isinstance(cell, list):
        return _unless_shown([str(cell)], [str(cell)], shown), answer
    options = ["" if is_blank(item) else _text(item) or str(item) for item in cell]
    while options and not options[-1]:
        options.pop()
    if all(map(_LABELLED.match, options)) or not isinstance(answer, str):
        return _unless_shown(options, options, shown), answer
    # MMLU and its many copies count their `choices` from 0.
    if column == "choices" and type(dict.get(row, "answer")) is int and 0 <= int(answer) < min(len(options), 26):
        answer = ascii_uppercase[int(answer)]
    elif answer.isdecimal() and answer not in options and int(answer) <= len(options):
        raise BadRow(f"the answer {answer} may count the options from 0 or from 1; write its letter, or the option")
    elif not is_letter:
        return "\n".join(f"- {option}" for option in options), answer
    return "\n".join(f"{letter}) {option}" for letter, option in zip(ascii_uppercase, options, strict=False)), answer


def _options_cell(row: TrackedCells, column: str | None, answer_is_letter: bool) -> object:
    if column and column not in row.read:
        cell = row[column]
        return parsed(cell, f"`{column}`") if isinstance(cell, str) and cell.lstrip()[0] in "[{" else cell
    for names in _ONE_OPTION_EACH:
        # Columns named a and b may just as well be the numbers of a sum.
        if set(names[:2]) <= row.keys() and (names[0] != "a" or answer_is_letter):
            return [row[name] for name in names if name in row and name not in row.read]
    return []


def _unless_shown(lines: list[str], texts: Iterable[str], shown: str) -> str:
    return "" if all(text in shown for text in texts) else "\n".join(lines)
