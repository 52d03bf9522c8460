"""Lets the limits of an episode follow from the logged conversations, so that each of them can be solved."""

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.messages import Message
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.given import given_keys
from grpo_recipes.run.run import Run

_TOKENS = "trainer.max_completion_length"
_REPLY_TOKENS = "tools.max_turn_tokens"
# A model may look more up than the logged agent did, and use more words. For each limit: a factor, and then a margin.
_ROOM = {
    "tools.max_turns": (1, 2),
    "tools.max_calls_per_turn": (1, 0),
    "tools.max_output_chars": (1.25, 0),
    _TOKENS: (1.25, 64),
    _REPLY_TOKENS: (1.5, 32),
}
# A log does not show how long a model thinks before each reply.
_THINKING_TOKENS = 256
_MEASURED_ROWS = 2000
_NEARLY_ALL = 0.9


def fit_limits(run: Run, examples: Sequence[Example], tokenizer: Any = None, most_tokens: int = 0) -> Run:
    """What the person has set stays. `most_tokens` is what the model's context leaves after a prompt, if known."""
    needs = _needs(run, examples, tokenizer)
    if not needs:
        return run
    given = given_keys(run)
    changes = {}
    for key, values in needs.items():
        factor, margin = _ROOM[key]
        wanted = math.ceil(factor * max(values)) + margin
        if key == _TOKENS and most_tokens > 0:
            wanted = min(wanted, most_tokens)
        # One reply has no limit by default. With one, a model that rambles does not use up a whole episode's tokens.
        is_open = key == _REPLY_TOKENS and run.model.thinking
        if key not in given and not is_open:
            changes[key] = max(wanted, _limit(run, key) or 0)
    return with_settings(run, changes)


def check_limits(run: Run, examples: Sequence[Example], tokenizer: Any = None) -> Iterator[Finding]:
    for key, values in _needs(run, examples, tokenizer).items():
        limit = _limit(run, key)
        beyond = sum(value > limit for value in values) if limit else 0
        if beyond:
            yield Finding(
                f"{beyond} of {len(values)} logged conversations go beyond {key}={limit}, so an agent that does as "
                f"the logged one did may fail in them. The most that one needs is {max(values)}.",
                refuses=beyond >= _NEARLY_ALL * len(values) and key != "tools.max_output_chars",
                topic="rewards",
            )


def _limit(run: Run, key: str) -> int | None:
    return run.max_completion_tokens if key == _TOKENS else getattr(run.tools, key.removeprefix("tools."))


def _needs(run: Run, examples: Sequence[Example], tokenizer: Any) -> dict[str, list[int]]:
    """For each limit, what each conversation needs. Of very many, the longest are measured."""
    conversations = [example for example in examples if is_conversation(example.answer)]
    longest = heapq.nlargest(_MEASURED_ROWS, conversations, key=lambda example: len(repr(example.demonstration)))
    renderer = PromptRenderer(tokenizer, run, "") if tokenizer and longest else None
    needs: dict[str, list[int]] = {}
    for example in longest:
        own = _tool_needs(example)
        if renderer:
            own |= _token_needs(run, example, renderer, tokenizer)
        for key, value in own.items():
            needs.setdefault(key, []).append(value)
    return needs


def _tool_needs(example: Example) -> dict[str, int]:
    runs = itertools.groupby(example.demonstration, key=lambda message: message["role"] == "user")
    calling = [sum(bool(calls_in(message)) for message in messages) for _, messages in runs]
    results = [call["result"] or "" for call in example.answer["logged_calls"]]
    return {
        "tools.max_turns": max(calling, default=0) + 1,
        "tools.max_calls_per_turn": max(map(len, map(calls_in, example.demonstration)), default=0),
        "tools.max_output_chars": max(map(len, results), default=0),
    }


def _token_needs(run: Run, example: Example, renderer: PromptRenderer, tokenizer: Any) -> dict[str, int]:
    request = Message(role="user", content="?")
    replies = [renderer.render_reply(turn) for turn in example.demonstration if turn["role"] == "assistant"]
    prompts = [renderer.render(Example(example.id, [request, *rest])) for rest in ([], example.demonstration)]
    before, after, *reply_tokens = map(len, encode_prompts(tokenizer, [*prompts, *replies]))
    thinking = _THINKING_TOKENS * len(replies) if run.model.thinking else 0
    return {_TOKENS: after - before + thinking, _REPLY_TOKENS: max(reply_tokens, default=0) + 1}
