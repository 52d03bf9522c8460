"""Makes one episode of each logged conversation: the user's turns are its script, and the agent's calls its answer."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import cast

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.core.conversation import LoggedCall, LoggedConversation
from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.core.messages import Message, UserTurn
from grpo_recipes.data.collecting import Withdrawn, example_problem
from grpo_recipes.data.episode_turns import LoggedTurns
from grpo_recipes.data.parsing.messages import plain
from grpo_recipes.data.transcripts import (
    UNKNOWN_EFFECT,
    Line,
    RequestLog,
    as_transcript,
    is_faulty,
    without_refused_attempts,
)

SUPERSEDED = "an earlier record of a conversation that a later one holds whole"
NO_REPLY = "a conversation in which the agent never replies"
OUTAGE = "a conversation in which the agent gave up because a tool was down"
_TOOL_IS_DOWN = re.compile(
    r"timed? ?out|(service|temporarily|server) (is )?unavailable|internal (server )?error|bad gateway|rate.?limit"
    r"|too many requests|connection (error|refused|reset)|try again later",
    re.IGNORECASE,
)


def whole_conversations(items: Iterable[Item]) -> Iterator[Item]:
    """The rows of other tasks pass through."""
    read = list(items)
    withdrawn = {item.id for item in read if isinstance(item, Withdrawn)}
    transcripts = []
    for item in read:
        is_sound = isinstance(item, Example) and item.id not in withdrawn and not example_problem(item)
        transcript = as_transcript(cast("Example", item)) if is_sound else None
        if transcript:
            transcripts.append(transcript)
        else:
            yield item
    records = RequestLog([_lines(transcript) for transcript in transcripts])
    shortened = 0
    counts = []
    played = {}
    episodes = []
    for transcript in transcripts:
        if records.is_superseded(_lines(transcript)):
            yield Dropped(transcript.id, SUPERSEDED)
            continue
        lines = records.with_signals(_lines(transcript))
        counts.append(sum(line["role"] == "assistant" for line in lines))
        if any(line.get("unreadable") == "unknown" for line in lines):
            yield Dropped(transcript.id, UNKNOWN_EFFECT)
            continue
        prompt, rest = _split_prompt(without_refused_attempts(lines))
        playable = _playable(rest)
        if not playable:
            yield Dropped(transcript.id, NO_REPLY)
            continue
        shortened += any(line["role"] == "assistant" for line in rest[len(playable) :])
        episode = _episode(transcript, prompt, playable)
        if _gave_up_in_an_outage(episode.answer):
            yield Dropped(episode.id, OUTAGE)
            continue
        episodes.append(episode)
        played[episode.id] = (prompt, playable)
    if counts:
        yield LoggedTurns(f"{sum(counts)} assistant turns in {len(counts)} conversations", counts=counts, lines=played)
    yield from episodes
    if shortened:
        yield Note(f"{shortened} conversations are played only up to a later system message, or a last broken reply")


def without_last_turn(example: Example) -> Example:
    """The conversation up to the user's last turn, for one that has several."""
    last = len(example.user_turns)
    calls = [call for call in example.answer["logged_calls"] if call["user_turn"] < last]
    requests = [place for place, message in enumerate(example.demonstration) if message["role"] == "user"]
    end = requests[last - 1] if len(requests) >= last else None
    answer = LoggedConversation(logged_calls=calls, open_end=False)
    return replace(
        example, answer=answer, user_turns=example.user_turns[:-1], demonstration=example.demonstration[:end]
    )


def _lines(transcript: Example) -> list[Line]:
    return cast("list[Line]", transcript.messages)


def _split_prompt(lines: list[Line]) -> tuple[list[Line], list[Line]]:
    """The episode begins with the agent's first turn after a request. A greeting before that is part of the prompt."""
    asked = False
    for place, line in enumerate(lines):
        if asked and line["role"] == "assistant":
            return lines[:place], lines[place:]
        asked = asked or line["role"] == "user"
    return lines, []


def _playable(lines: list[Line]) -> list[Line]:
    """Only the user speaks in a script. A last request without a reply is left out, since its effect is not known."""
    kept: list[Line] = []
    for line in itertools.takewhile(lambda line: line["role"] != "system", lines):
        if kept and kept[-1]["role"] == line["role"] == "user":
            kept[-1] = Line(role="user", content=f"{kept[-1]['content']}\n\n{line['content']}")
        else:
            kept.append(line)
    while kept and (kept[-1]["role"] == "user" or (kept[-1].get("is_broken") and not calls_in(kept[-1]))):
        kept.pop()
    return kept


def _episode(transcript: Example, prompt: list[Line], lines: list[Line]) -> Example:
    user_turns: list[UserTurn] = []
    calls: list[LoggedCall] = []
    for place, line in enumerate(lines):
        if line["role"] == "user":
            user_turns.append({"content": line["content"]})
        calls += _logged_calls(line, lines[place + 1 :], len(user_turns))
    ends_with_reply = lines[-1]["role"] == "assistant" and not calls_in(lines[-1])
    return replace(
        transcript,
        messages=list(map(plain, prompt)),
        answer=LoggedConversation(logged_calls=calls, open_end=not ends_with_reply),
        demonstration=_demonstration(lines),
        user_turns=user_turns,
    )


def _gave_up_in_an_outage(answer: LoggedConversation) -> bool:
    """The live tool works, so a right agent would do more than the logged one could."""
    latest = {call["name"]: call for call in answer["logged_calls"]}
    return any(call.get("failed") and _TOOL_IS_DOWN.search(call["result"] or "") for call in latest.values())


def _logged_calls(line: Line, following: Sequence[Line], user_turn: int) -> Iterator[LoggedCall]:
    made = calls_in(line)
    replies = itertools.takewhile(lambda later: later["role"] != "assistant", following)
    results = [reply["content"] for reply in replies if reply["role"] == "tool"]
    # Some logs have all the results of a turn in one message.
    if len(results) != len(made):
        results = ["\n".join(results)] * len(made)
    for call, result, failed in zip(made, results, line.get("failures", itertools.repeat(False)), strict=False):
        logged = LoggedCall(name=call["name"], arguments=call["arguments"], user_turn=user_turn, result=result or None)
        if failed:
            logged["failed"] = True
        if line.get("is_marked"):
            logged["marked"] = True
        yield logged


def _demonstration(lines: list[Line]) -> list[Message]:
    """As far as an episode could go the same way: results follow each call, and the user speaks only after words."""
    shown: list[Message] = []
    for line, following in zip(lines, [*lines[1:], None], strict=True):
        if line["role"] == "assistant" and following and following["role"] == "assistant" and not calls_in(line):
            continue  # The next one replaced it.
        if shown and line["role"] not in _roles_after(shown[-1]):
            break
        message = plain(line)
        if line.get("is_marked") or is_faulty(line):
            message["weight"] = 0
        shown.append(message)
    while shown and shown[-1]["role"] != "assistant":
        shown.pop()
    return shown


def _roles_after(message: Message) -> tuple[str, ...]:
    if message["role"] == "assistant":
        return ("tool",) if calls_in(message) else ("user",)
    return ("tool", "assistant") if message["role"] == "tool" else ("assistant",)
