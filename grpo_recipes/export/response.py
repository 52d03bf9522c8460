"""The response template, with which `tokenizer.parse_response` turns a reply into a message."""

import re
from collections.abc import Sequence
from typing import Any

from grpo_recipes.chat.prompts import PromptRenderer, opened_thinking
from grpo_recipes.core.example import Example

# A reply also follows a tool's result, which Mistral and Gemma end in another way than a request.
_END_OF_RESULTS = r"\[/TOOL_RESULTS\]|<tool_response\|>"


def response_template(renderer: PromptRenderer, stops: Sequence[str]) -> dict[str, Any]:
    family = renderer.family
    end = rf"(?:{'|'.join(map(re.escape, stops))})\s*"
    calls = family.calls_field(end)
    if family.own_response_template:
        own = family.own_response_template()
        return own | {"fields": own["fields"] | {"tool_calls": calls}}
    start = re.escape(_start_of_reply(renderer, stops))
    opening, closing = family.thinking
    return {
        "defaults": {"role": "assistant"},
        "start_anchor_pattern": f"{start}|{_END_OF_RESULTS}" if start else _END_OF_RESULTS,
        "fields": {
            "reasoning_content": {"open": opening, "close_pattern": re.escape(closing) + r"\s*"},
            "tool_calls": calls,
            "content": {"close_pattern": end},
        },
    }


def _start_of_reply(renderer: PromptRenderer, stops: Sequence[str]) -> str:
    """What the template writes after a request's end of turn, but for a block of thinking that the reply must close."""
    prompt = renderer.render(Example("", [{"role": "user", "content": "U-MARK"}]))
    tail = prompt.rpartition("U-MARK")[2].rstrip().removesuffix(opened_thinking(prompt))
    end_of_turn = max((tail.find(stop) + len(stop) for stop in stops if stop in tail), default=0)
    return tail[end_of_turn:].strip()
