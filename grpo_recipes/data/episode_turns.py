"""Accounts for the assistant's turns of whole conversations, once it is known which of them became episodes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.core.example import Example, Item, Note
from grpo_recipes.data.grounding import UngroundedArguments
from grpo_recipes.data.transcripts import Line, is_faulty
from grpo_recipes.data.turn_counts import turns_note


@dataclass(frozen=True)
class LoggedTurns(Note):
    """For each conversation, its number of assistant's turns. By an episode's id, its prompt and what it may play."""

    counts: list[int] = field(default_factory=list)
    lines: dict[str, tuple[list[Line], list[Line]]] = field(default_factory=dict)


def with_turns_counted(items: Iterable[Item]) -> Iterator[Item]:
    """The `LoggedTurns` come before their episodes, which the live tools may since have shortened or left out."""
    logged = None
    kinds: Counter[str] = Counter()
    ungrounded = UngroundedArguments("turns")
    for item in items:
        if isinstance(item, LoggedTurns):
            logged = item
            continue
        if logged and isinstance(item, Example) and item.id in logged.lines:
            prompt, playable = logged.lines[item.id]
            kinds["marked"] += sum(line["role"] == "assistant" for line in prompt)
            for place, line in _played_turns(playable, len(item.user_turns)):
                kind = _kind(line)
                kinds[kind] += 1
                if kind == "call":
                    ungrounded.record(Example(item.id, [*prompt, *playable[:place]], item.tools, calls_in(line)))
        yield item
    if logged:
        dropped = sum(logged.counts) - kinds["call"] - kinds["reply"] - kinds["marked"]
        yield turns_note(len(logged.counts), kinds["call"], kinds["reply"], dropped, kinds["marked"])
        if kinds["faulty"]:
            yield Note(f"{kinds['faulty']} of the dropped turns failed or were cut off, and stay as context")
        yield from ungrounded.report()


def _played_turns(lines: list[Line], user_turns: int) -> Iterator[tuple[int, Line]]:
    requests = 0
    for place, line in enumerate(lines):
        requests += line["role"] == "user"
        if line["role"] == "assistant" and requests <= user_turns:
            yield place, line


def _kind(turn: Line) -> str:
    if turn.get("is_marked"):
        return "marked"
    if is_faulty(turn):
        return "faulty"
    return "call" if calls_in(turn) else "reply"
