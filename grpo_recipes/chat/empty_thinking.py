"""Keeps the empty thinking block in earlier replies, for a template that would drop it, as Qwen3's does.

In an episode each reply stays behind the opening that it was written after. A server renders the history anew for each
request, and must give the model the same text.
"""

import json
import re
from collections.abc import Callable

from grpo_recipes.chat.template_probe import TEMPLATE_ERRORS
from grpo_recipes.core.messages import Message

_QUESTION: Message = {"role": "user", "content": "Q-MARK"}
_REPLY: Message = {"role": "assistant", "content": "A-MARK"}
_OPENING = re.compile(r"Q-MARK(.+?)(<think>\s*</think>\s*)$", re.DOTALL)


def keeping_empty_thinking(template: str, apply: Callable[[list[Message]], str]) -> str:
    try:
        opening = _OPENING.search(apply([_QUESTION]))
        history = apply([_QUESTION, _REPLY, _QUESTION])
    except TEMPLATE_ERRORS:
        return template
    if not opening or f"{opening[1]}A-MARK" not in history:
        return template
    bare, whole = (json.dumps(text, ensure_ascii=False) for text in (opening[1], opening[1] + opening[2]))
    # The first replacement keeps the second from doubling a block that is there.
    mended = f"conversation_text.replace({whole}, {bare}).replace({bare}, {whole})"
    # Jinja drops a template's last line break, but not one within a block.
    body = template.removesuffix("\n")
    return "{%- set conversation_text %}" + body + "{% endset -%}{{- " + mended + " -}}"
