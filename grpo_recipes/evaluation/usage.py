"""What a model's answers took in tokens, time and money."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from grpo_recipes.config.schema import ModelPrice
from grpo_recipes.store.results import Answer, Usage

_MILLION = 1_000_000


@dataclass(frozen=True)
class Spent:
    """For one reply. Zero input tokens mean that the server counts none, and zero seconds that it was not timed."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int = 0
    started: float = 0.0
    seconds: float = 0.0


def usage_of(replies: Sequence[Spent], conversations: int, price: ModelPrice) -> Usage:
    """A figure is left out unless every reply has its part of it, since a part of the bill would look like a saving."""
    usage = Usage(conversations=conversations, replies=len(replies) / conversations)
    is_counted = bool(replies) and all(reply.input_tokens for reply in replies)
    is_timed = bool(replies) and all(reply.seconds for reply in replies)
    if is_counted:
        usage["input_tokens"] = sum(reply.input_tokens for reply in replies) / conversations
        usage["cached_tokens"] = sum(reply.cached_tokens for reply in replies) / conversations
        usage["output_tokens"] = sum(reply.output_tokens for reply in replies) / conversations
    if is_timed:
        seconds = sorted(reply.seconds for reply in replies)
        usage["seconds"] = sum(seconds) / conversations
        usage["reply_seconds_p50"] = statistics.median(seconds)
        usage["reply_seconds_p95"] = seconds[math.ceil(0.95 * len(seconds)) - 1]
    if price.per_hour is not None and is_timed:
        usage["dollars_per_1000"] = 1000 * price.per_hour * _busy_seconds(replies) / 3600 / conversations
    elif price.input is not None and price.output is not None and is_counted:
        cached_price = price.input if price.cached_input is None else price.cached_input
        fresh = usage["input_tokens"] - usage["cached_tokens"]
        dollars = fresh * price.input + usage["cached_tokens"] * cached_price + usage["output_tokens"] * price.output
        usage["dollars_per_1000"] = 1000 * dollars / _MILLION
    return usage


def counted_replies(prompt: str, answer: Answer, count_tokens: Callable[[str], int]) -> list[Spent]:
    """Those of a stored answer. Within an episode this leaves out the few tokens that a template adds to a turn."""
    messages = answer.get("episode", {}).get("messages") or [{"role": "assistant", "content": answer["completion"]}]
    context = count_tokens(prompt)
    replies = []
    for message in messages:
        tokens = count_tokens(message["content"]) + 1  # With the token that ends it.
        if message["role"] == "assistant":
            replies.append(Spent(context, tokens))
        context += tokens
    return replies


def _busy_seconds(replies: Sequence[Spent]) -> float:
    """The time in which any request was open. A machine that serves several at once is paid for only once."""
    busy = end = 0.0
    for reply in sorted(replies, key=lambda reply: reply.started):
        reply_end = reply.started + reply.seconds
        busy += max(reply_end - max(reply.started, end), 0)
        end = max(end, reply_end)
    return busy
