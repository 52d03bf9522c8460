"""Runs the good calls of logged conversations on the live tools, to learn the effect that an episode must have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from grpo_recipes.core.conversation import LoggedCall, good_calls, is_conversation, logged_writes
from grpo_recipes.core.episode import ToolUse
from grpo_recipes.core.errors import InputError, refuse, suggestion
from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.data.conversations import without_last_turn
from grpo_recipes.rewards.conversation.state import Changes, changes_between
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.system.personal import Masker
from grpo_recipes.system.text import letters, visible
from grpo_recipes.tools.provider import Provider
from grpo_recipes.tools.session import ToolSession
from grpo_recipes.tools.toolbox import Toolbox

FAILS = "a conversation with a logged call that fails on the live tools"
MARKED_WRITE = "a conversation with a write in a turn that is marked as not to be learned"
STOPS_EARLY = "a conversation that stops before the agent has replied or written anything"
_AT_ONCE = 8
_SHOWN_CHARS = 200
_WHOLE_RESULT = 1 << 30


@dataclass(frozen=True)
class _Replay:
    """`uses` has one for each good call, up to the first that fails. `failure` then says how.

    `difference` shows the first result that is not the logged one.
    """

    example: Example
    uses: list[ToolUse]
    changes: Changes
    failure: str | None
    difference: str | None


def with_effects(items: Iterable[Item], toolbox: Toolbox) -> Iterator[Item]:
    """The conversations come last, each with its effect or as left out. The other items pass through."""
    conversations = []
    for item in items:
        if toolbox.providers and isinstance(item, Example) and is_conversation(item.answer):
            conversations.append(item)
        else:
            yield item
    if not conversations:
        return
    toolbox.try_out()
    _check_named_writes(toolbox, conversations)
    conversations = [toolbox.equip(_with_live_tools(toolbox, example)) for example in conversations]
    replays = _replay_all(toolbox, conversations)
    failed = [replay for replay in replays if replay.failure]
    if len(failed) == len(replays):
        raise InputError(
            f"tools: each of the {len(failed)} conversations has a logged call that fails. {failed[0].failure} The "
            "tools must begin each episode with the records that the log is about. Without such a copy, use tools=log."
        )
    compared = _compared_tools(toolbox, replays)
    results = [_with_effect(replay, compared) for replay in replays]
    if all(isinstance(result, Dropped) and result.reason == STOPS_EARLY for result in results):
        raise InputError(
            f"dataset: each of the {len(results)} conversations stops at a call that writes nothing, so its effect "
            "cannot be judged. If those tools do write, name them in tools.writes. For single calls, use tools=none."
        )
    yield from results
    if failed:
        yield Note(f"{len(failed)} conversations are left out, as their calls fail. {failed[0].failure}", warns=True)
    differing = [replay.difference for replay in replays if replay.difference and not replay.failure]
    if differing:
        yield Note(f"in {len(differing)} conversations a live result is not the logged one. {differing[0]}")
    yield from _notes([result for result in results if isinstance(result, Example)], compared)


def _check_named_writes(toolbox: Toolbox, conversations: Sequence[Example]) -> None:
    known = {*toolbox.names, *(tool["name"] for example in conversations for tool in example.tools)}
    known |= {call["name"] for example in conversations for call in example.answer["logged_calls"]}
    unknown = [name for name in toolbox.named_writes or () if name not in known]
    refuse(visible(f"tools.writes: there is no tool {name}. {suggestion(name, known)}") for name in unknown)


def _with_live_tools(toolbox: Toolbox, example: Example) -> Example:
    """The model is shown only those of the logged tools that something runs."""
    providers = toolbox.providers_for(example)
    if any(provider.takes_any_call for provider in providers):
        return example
    live = {name for provider in providers for name in provider.schemas}
    return replace(example, tools=[tool for tool in example.tools if tool["name"] in live])


def _replay_all(toolbox: Toolbox, conversations: list[Example]) -> list[_Replay]:
    """They go one at a time, until one that changes the state has shown that episodes do not share it."""
    has_state = any(provider.has_state for provider in toolbox.providers)
    replays: list[_Replay] = []
    for example in conversations if has_state else ():
        replays.append(_replay(toolbox, example))
        if replays[-1].changes and any(use.changed_state for use in replays[-1].uses):
            _check_isolation(toolbox, example)
            break
    return replays + in_parallel(lambda example: _replay(toolbox, example), conversations[len(replays) :], _AT_ONCE)


def _replay(toolbox: Toolbox, example: Example) -> _Replay:
    failure = difference = None
    session = ToolSession(toolbox, example, _WHOLE_RESULT)
    try:
        session.start()
        for call in good_calls(example.answer):
            result = session.call(call["name"], call["arguments"])
            if session.problem:
                break
            if session.calls[-1].failed:
                failure = _shown(example, call, result)
                break
            if call["result"] and letters(call["result"]) != letters(result):
                difference = difference or _shown(example, call, result)
    finally:
        outcome = session.finish()
    if outcome.problem:
        raise InputError(f"{outcome.problem}. That was for the example {example.id}.")
    return _Replay(example, session.calls, changes_between(outcome.initial_state, outcome.state), failure, difference)


def _shown(example: Example, call: LoggedCall, result: str) -> str:
    opening = Masker().mask(result)[:_SHOWN_CHARS].rstrip(".")
    return visible(f"In {example.id}, {call['name']} gives: {opening}.")


def _check_isolation(toolbox: Toolbox, example: Example) -> None:
    witness = ToolSession(toolbox, example, _WHOLE_RESULT)
    try:
        witness.start()
        replay = _replay(toolbox, example)
    finally:
        outcome = witness.finish()
    seen = changes_between(outcome.initial_state, outcome.state)
    if not replay.changes or all(place in seen for place in replay.changes):
        raise InputError(
            f"tools: what one episode of {example.id} changed is still there in another, so no episode could be "
            "judged. Each needs a state of its own. A server can keep one for each session, or for each "
            "`grpo-recipes/episode` in a call's `_meta`, and its reset_tool must begin that anew."
        )


def _compared_tools(toolbox: Toolbox, replays: Sequence[_Replay]) -> list[str]:
    """The tools that write where no state shows it."""
    uses = [use for replay in replays for use in replay.uses if not use.failed]
    called = {use.name for use in uses}
    changing = {use.name for use in uses if use.changed_state}
    runners: dict[str, Provider | None] = {}
    for replay in replays:
        named, other = toolbox.runners(replay.example)
        names = [*(tool["name"] for tool in replay.example.tools), *(use.name for use in replay.uses if use.name)]
        runners |= {name: named.get(name, other) for name in names}
    compared, unknown = [], []
    for name, provider in runners.items():
        writes = toolbox.writes(provider, name) if provider else False
        state_tells = provider and provider.has_state and changing
        if writes is None and not state_tells:
            unknown.append(name)
        elif writes and not (state_tells and (name in changing or name not in called)):
            compared.append(name)
    if unknown:
        raise InputError(
            f"tools.writes: no state and no annotation says which of these tools change something: "
            f"{visible(', '.join(unknown))}. Name all that do, as in 'tools.writes=[A,B]', or give 'tools.writes=[]'."
        )
    return compared


def _with_effect(replay: _Replay, compared: list[str]) -> Example | Dropped:
    example = replay.example
    if replay.failure:
        return Dropped(example.id, FAILS)
    uses = iter(replay.uses)
    calls: list[LoggedCall] = []
    for call in example.answer["logged_calls"]:
        writes = not call.get("failed") and (next(uses).changed_state or call["name"] in compared)
        if writes and call.get("marked"):
            return Dropped(example.id, MARKED_WRITE)
        # A row that a run has stored still has the marks of that run's tools.
        calls.append(call.copy())
        calls[-1].pop("writes", None)
        if writes:
            calls[-1]["writes"] = True
    example = replace(example, answer=example.answer | {"logged_calls": calls})
    # A log that stops after a lookup does not show whether a write was to follow.
    last_turn = len(example.user_turns)
    if example.answer["open_end"] and all(call["user_turn"] < last_turn for call in logged_writes(example.answer)):
        if not last_turn:
            return Dropped(example.id, STOPS_EARLY)
        example = without_last_turn(example)
    return replace(example, answer=example.answer | {"changes": replay.changes, "compared_tools": compared})


def _notes(conversations: Sequence[Example], compared: list[str]) -> Iterator[Note]:
    writing = sum(bool(logged_writes(example.answer)) for example in conversations)
    text = (
        f"{len(conversations)} conversations are episodes: {writing} write, and {len(conversations) - writing} do not"
    )
    if compared:
        text += visible(f"; the calls of {', '.join(compared)} are compared, since no state shows what they do")
    yield Note(text)
    if conversations and not writing:
        yield Note(
            "No logged conversation writes anything, so nearly any agent succeeds in them. Check tools.writes, or "
            "train on single calls with tools=none.",
            warns=True,
        )
