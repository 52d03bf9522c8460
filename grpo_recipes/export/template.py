"""A chat template that renders `tools=` and earlier calls as chat/prompts.py rendered them in training.

It keeps to the Jinja that llama.cpp knows too, which has no `dict()` and no escapes for characters outside ASCII.
"""

import json
from pathlib import Path
from typing import Any

from grpo_recipes.chat.family import Family
from grpo_recipes.chat.forms import as_functions, with_call_ids
from grpo_recipes.chat.prompts import JOINER, PromptRenderer, as_plain_token
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import RenderedExample

_CHECKED_ROWS = 50


def serving_template(renderer: PromptRenderer) -> str:
    """Our parts rewrite the messages, and the model's own template then renders those."""
    # Servers have defaults of their own for these, such as thinking, which must not win over training's.
    variables = {name: value for name, value in renderer.variables.items() if name.isidentifier()}
    parts = []
    if renderer.writes_calls:
        parts.append("plain_calls")
        variables["call_form"] = _call_form(renderer.family)
    if renderer.lists_tools:
        parts.append("listed_tools")
    if parts:
        parts.insert(0, "as_text")
        variables["trained"] = {
            "tools_text": renderer.tools_text,
            "brief": renderer.brief,
            "shows_system": renderer.traits.shows_system,
            "as_text": [[token, as_plain_token(token)] for token in renderer.control_tokens],
        }
    lines = [f"{{%- set {name} = {_literal(value)} -%}}" for name, value in variables.items()]
    lines += [(Path(__file__).parent / f"{part}.jinja").read_text(encoding="utf-8") for part in parts]
    # The last tag prints nothing, and keeps any white space that the model's template begins with.
    return "\n".join([*lines, '{{- "" }}']) + renderer.template


def _call_form(family: Family) -> dict[str, object]:
    before_name, before_arguments, after_arguments = family.around_json()
    opening, closing = family.around_calls
    return {
        "opening": opening,
        "before_name": before_name,
        "before_arguments": before_arguments,
        "after_arguments": after_arguments,
        "between_calls": family.between_calls,
        "closing": closing,
        "escapes": [list(pair) for pair in family.escapes],
    }


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)


def check_template(tokenizer: Any, rows: list[RenderedExample]) -> None:
    for row in rows[:_CHECKED_ROWS]:
        messages = with_call_ids(row.example.messages)
        tools = as_functions(row.example.tools)
        rendered = tokenizer.apply_chat_template(messages, tools or None, tokenize=False, add_generation_prompt=True)
        # A model's own template leaves control tokens in people's text as they are, and so may a stored prompt.
        if row.prompt.replace(JOINER, "") != rendered.replace(JOINER, ""):
            raise InputError(
                f"The exported chat template would render the example {row.example.id} unlike training did, so "
                "nothing was written. Serve the run's model/ folder with prompts like those in its data/."
            )
