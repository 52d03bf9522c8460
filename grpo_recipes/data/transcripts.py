"""Reads a row as one whole transcript, and finds the records that a later one of the same conversation repeats."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NotRequired, cast

from grpo_recipes.chat.forms import calling, calls_in
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message, ToolSchema
from grpo_recipes.data.beginnings import beginnings
from grpo_recipes.data.discovery import first_match, formats_with
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.formats import conversation
from grpo_recipes.data.parsing.messages import plain
from grpo_recipes.data.parsing.text_calls import may_be_a_call
from grpo_recipes.data.parsing.values import BadRow, Unwanted, check_storable
from grpo_recipes.data.tool_errors import is_error
from grpo_recipes.data.turns import FAILED, Turn, read_conversation, results_of
from grpo_recipes.rewards.shortcuts import DECLINE
from grpo_recipes.rewards.tool_call.expected import is_calls

# The answer of an example whose messages are `Line`s. It lasts only until the whole dataset is read.
TRANSCRIPT = "a whole transcript"
UNKNOWN_EFFECT = "a conversation with a call that cannot be read"


class Line(Message):
    """A message of a transcript. The other keys are for the assistant's turns."""

    # For each call, whether it failed.
    failures: NotRequired[list[bool]]
    # It is blank, or the vendor cut it off.
    is_broken: NotRequired[bool]
    # The file says that it is not to be learned.
    is_marked: NotRequired[bool]
    # A request repeats it from an earlier one.
    is_history: NotRequired[bool]
    # Its call cannot be read. It did nothing if it was refused with an error, and otherwise its effect is unknown.
    unreadable: NotRequired[Literal["refused", "unknown"]]


def is_faulty(line: Line) -> bool:
    return line.get("is_broken", False) or any(line.get("failures", ()))


def is_transcript(row: Cells) -> bool:
    return first_match(formats_with("examples"), dict(row)) is conversation


def read_transcript(row_id: str, row: Cells) -> Example:
    log = read_conversation(row)
    if not any(turn["role"] == "user" for turn in log.turns):
        raise BadRow("the conversation has no user message")
    lines: list[Message] = [{"role": "system", "content": log.system}] if log.system.strip() else []
    lines += [_line(turn, results_of(log.turns, index), log.tools) for index, turn in enumerate(log.turns)]
    check_storable([lines])
    return Example(row_id, lines, log.tools, TRANSCRIPT)


def as_transcript(example: Example) -> Example | None:
    """A row of one request and its gold calls is a short conversation. None for a row of another task."""
    if example.answer == TRANSCRIPT:
        return example
    if not is_calls(example.answer):
        return None
    calls = example.answer if isinstance(example.answer, list) else [example.answer]
    gold = calling(calls) if calls else Message(role="assistant", content=DECLINE)
    history = cast("list[Line]", [message.copy() for message in example.messages])
    for line, following in itertools.pairwise(history):
        line["is_history"] = True
        line["failures"] = [following["role"] == "tool" and is_error(following["content"])] * len(calls_in(line))
    return replace(example, messages=[*history, *(example.demonstration or [gold])], answer=TRANSCRIPT)


def sound_messages(row: Cells) -> list[Line]:
    """What a later record of the row's conversation would repeat. It is nothing for a row that has no conversation."""
    row_format = first_match(formats_with("examples"), row)
    try:
        if row_format is conversation:
            transcript: Example | None = read_transcript("", row)
        else:
            items = row_format.examples("", row, True) if row_format else ()
            examples = [item for item in items if isinstance(item, Example)]
            transcript = as_transcript(examples[-1]) if examples else None
    except (BadRow, Unwanted, RecursionError):
        return []
    lines = cast("list[Line]", transcript.messages) if transcript else []
    return lines[: _sound_length(lines)] if lines else []


def without_refused_attempts(lines: Sequence[Line]) -> list[Line]:
    kept = []
    is_skipped = False
    for line in lines:
        if line["role"] != "tool":
            is_skipped = line.get("unreadable") == "refused"
        if not is_skipped:
            kept.append(line)
    return kept


class RequestLog:
    """A gateway logs each call of the model, so a conversation has many records, in any order. Its last has it all."""

    def __init__(self, transcripts: Sequence[Sequence[Line]]) -> None:
        self._continued: set[bytes] = set()
        self._repeated: set[bytes] = set()
        self._broken: set[bytes] = set()
        for lines in transcripts:
            keys = beginnings(lines)
            self._continued.update(keys[: _sound_length(lines) - 1])
            for key, line in zip(keys, lines, strict=True):
                if line.get("is_history"):
                    self._repeated.add(key)
                if line.get("is_broken"):
                    self._broken.add(key)

    def is_superseded(self, lines: Sequence[Line]) -> bool:
        """A whole conversation stays, also if another one happens to begin like it."""
        last = _sound_length(lines) - 1
        key = beginnings(lines)[last]
        is_whole = lines[last]["role"] == "assistant" and not calls_in(lines[last])
        return key in self._continued and (key in self._repeated or not is_whole)

    def with_signals(self, lines: Sequence[Line]) -> list[Line]:
        """Only the record of a reply itself says that the vendor cut it off."""
        marked = [line.copy() for line in lines]
        for key, line in zip(beginnings(lines), marked, strict=True):
            if line["role"] == "assistant" and key in self._broken:
                line["is_broken"] = True
        return marked


def _line(turn: Turn, results: list[Turn], tools: list[ToolSchema]) -> Line:
    line = cast("Line", plain(turn))
    if turn["role"] == "assistant":
        # A row that lists no tools gets those of the server, and only the replay can tell whether its calls fit them.
        faults = turn["call_faults"]
        line["failures"] = [fault is not None and (bool(tools) or fault.reason == FAILED) for fault in faults]
        line["is_broken"] = bool(turn.get("unfinished")) or not (calls_in(turn) or turn["content"].strip())
        line["is_history"] = turn.get("is_history", False)
        line["is_marked"] = turn["is_context"] and not ("fault" in turn or line["is_history"])
        if "error" in turn or (not calls_in(turn) and may_be_a_call(turn["content"], tools)):
            errors = [result.get("is_error") or is_error(result["content"]) for result in results]
            line["unreadable"] = "refused" if errors and all(errors) else "unknown"
    return line


def _sound_length(lines: Sequence[Line]) -> int:
    """A last reply that is broken was usually asked for again."""
    return len(lines) - bool(lines[-1].get("is_broken"))
