"""The response template, with which `tokenizer.parse_response` turns a reply into a message."""

import re
from collections.abc import Sequence
from typing import Any

from grpo_recipes.chat import translation
from grpo_recipes.chat.prompts import PromptRenderer, opened_thinking
from grpo_recipes.chat.replies import THINKING
from grpo_recipes.core.example import Example

_CALL = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}


def response_template(renderer: PromptRenderer, stops: Sequence[str]) -> dict[str, Any]:
    from trl.chat_template_utils import gptoss_template

    if renderer.syntax == "gpt_oss":
        # The tool may stand before the channel or after it.
        header = r"(?:<\|channel\|>commentary )?to=functions\.(?P<name>[^\s<]+).*?<\|message\|>"
        calls = gptoss_template["fields"]["tool_calls"] | {"open_pattern": header}
        return gptoss_template | {"fields": gptoss_template["fields"] | {"tool_calls": calls}}
    end = rf"(?:{'|'.join(map(re.escape, stops))})\s*"
    opening = {"gemma4": "<|channel>thought", "mistral": "[THINK]"}.get(
        renderer.family.vllm_reasoning_parser, "<think>"
    )
    prompt = renderer.render(Example("", [{"role": "user", "content": "U-MARK"}]))
    # All that the template writes before a reply, but for a block of thinking that the reply must close.
    anchor = prompt.rpartition("U-MARK")[2].rstrip().removesuffix(opened_thinking(prompt))
    # A reply also follows a tool's result, which some families end in another way.
    last = re.escape(anchor[max(0, *(anchor.find(stop) + len(stop) for stop in stops if stop in anchor), 0) :].strip())
    return {
        "defaults": {"role": "assistant"},
        "start_anchor_pattern": "|".join(filter(None, [last, r"\[/TOOL_RESULTS\]|<tool_response\|>"])),
        "fields": {
            "reasoning_content": {"open": opening, "close_pattern": re.escape(THINKING[opening]) + r"\s*"},
            "tool_calls": _calls_field(renderer, end),
            "content": {"close_pattern": end},
        },
    }


def _calls_field(renderer: PromptRenderer, end: str) -> translation.Field:
    from trl.chat_template_utils import llama3_template, qwen3_template

    if isinstance(blocks := renderer.family.translate, translation.Blocks):
        return blocks.field()
    listed = translation.PYTHONIC_FIELD | {"close_pattern": end}
    named = {"repeats": True, "content": "json", "transform": _CALL}
    return {
        "llama": llama3_template["fields"]["tool_calls"] | {"close_pattern": rf'\}}(?:; (?=\{{"name")|{end}|$)'},
        "pythonic": listed,
        "mistral": listed | {"open_pattern": r"\[TOOL_CALLS\]", "content": "json"},
        "mistral_args": named
        | {
            "open_pattern": r"\[TOOL_CALLS\](?P<name>[^\s\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
            "close_pattern": rf"(?=\[TOOL_CALLS\])|{end}",
        },
    }.get(renderer.syntax, qwen3_template["fields"]["tool_calls"])
