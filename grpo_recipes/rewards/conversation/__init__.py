"""`reward=conversation`: an episode is right if it has the effect that the logged conversation had."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from grpo_recipes.chat.declining import tries_a_call
from grpo_recipes.chat.replies import after_thinking
from grpo_recipes.core.conversation import LoggedCall, LoggedConversation, good_calls, is_conversation, logged_writes
from grpo_recipes.core.episode import Episode, ToolUse
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.conversation.state import are_same_changes, changes_between
from grpo_recipes.rewards.tool_call.expected import is_same_call

# For all the logged writes and no others, in an episode that is wrong nonetheless.
_MOST_CREDIT = 0.5


@dataclass(frozen=True)
class _Writes:
    """An episode's writes beside the logged ones."""

    pairs: list[tuple[ToolUse, LoggedCall]]
    extra: list[ToolUse]
    missing: list[LoggedCall]


def same_effect(completion: str, example: Example, free_text: Collection[str] = ()) -> Verdict | None:
    """Lookups may differ, and the words of a reply are not judged."""
    answer = example.answer
    if not (isinstance(completion, Episode) and is_conversation(answer)):
        return None
    writes = _paired_writes(completion, example, free_text)
    has_effect = _has_logged_effect(completion, answer, writes, free_text)
    if _is_early(writes, has_effect):
        return Verdict(False, mistake="early_write", harmful=True)
    if writes.extra and not has_effect:
        return Verdict(False, mistake=_kind_of_extra(writes), harmful=True)
    if has_effect:
        mistake = _mistake_beside_writes(completion, answer)
    elif writes.missing:
        mistake = "missing_write"
    else:
        mistake = "wrong_state"
    credit = _MOST_CREDIT * len(writes.pairs) / max(len(logged_writes(answer)), 1)
    return Verdict(mistake is None, mistake=mistake, credit=credit, harmful=False)


def _paired_writes(episode: Episode, example: Example, free_text: Collection[str]) -> _Writes:
    compared = example.answer.get("compared_tools", ())
    writes = _Writes([], [], logged_writes(example.answer))
    for made in episode.calls:
        if not (made.changed_state or (made.name in compared and not made.failed)):
            continue
        for logged in writes.missing:
            if is_same_call(str(made.name), made.arguments, logged, example.tools, free_text):
                writes.pairs.append((made, logged))
                writes.missing.remove(logged)
                break
        else:
            writes.extra.append(made)
    return writes


def _has_logged_effect(
    episode: Episode, answer: LoggedConversation, writes: _Writes, free_text: Collection[str]
) -> bool:
    # The same writes in the same order are right even where the state holds the time, or ids that are drawn by chance.
    if not writes.extra and [logged for _, logged in writes.pairs] == logged_writes(answer):
        return True
    unpaired = {*(made.name for made in writes.extra), *(logged["name"] for logged in writes.missing)}
    if not unpaired.isdisjoint(answer.get("compared_tools", ())):
        return False
    made_changes = changes_between(episode.initial_state, episode.state)
    return are_same_changes(made_changes, answer.get("changes", {}), logged_writes(answer), free_text)


def _is_early(writes: _Writes, has_effect: bool) -> bool:
    """Whether the model wrote before the turn in which the user asked for that, or agreed to it."""
    if any(made.user_turn < logged["user_turn"] for made, logged in writes.pairs):
        return True
    if not (has_effect and writes.extra and writes.missing):
        return False
    # Other calls have led to the same state, and stand for the logged ones.
    return writes.extra[0].user_turn < writes.missing[0]["user_turn"]


def _kind_of_extra(writes: _Writes) -> str:
    first = writes.extra[0]
    if any((made.name, made.arguments) == (first.name, first.arguments) for made, _ in writes.pairs):
        return "repeated_write"
    return "wrong_write" if writes.missing else "extra_write"


def _mistake_beside_writes(episode: Episode, answer: LoggedConversation) -> str | None:
    # Where the log only looks something up, an agent that calls nothing has made its answer up.
    if good_calls(answer) and not any(call.name for call in episode.calls):
        return "no_lookup"
    if episode.ending != "answered" and not answer["open_end"]:
        return "unfinished"
    for user_turn, reply in enumerate(_replies_to_the_user(episode)):
        words = after_thinking(reply) or ""
        was_refused = any(call.name is None and call.user_turn == user_turn for call in episode.calls)
        if was_refused and tries_a_call(words, ()):
            return "malformed"
        if not words.strip():
            return "no_reply"
    return None


def _replies_to_the_user(episode: Episode) -> list[str]:
    pairs = itertools.pairwise(episode.messages)
    replies = [message["content"] for message, following in pairs if following["role"] == "user"]
    if episode.ending in ("answered", "malformed_call"):
        replies += [message["content"] for message in episode.messages[-1:]]
    return replies
