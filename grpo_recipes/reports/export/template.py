"""A chat template that renders `tools=` and earlier calls as data/prompts.py rendered them in training."""

from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import JOINER, PromptRenderer

_PRELUDE = Path(__file__).parent / "prelude.jinja"
_CHECKED_ROWS = 50


def serving_template(renderer: PromptRenderer) -> str:
    """The prelude rewrites the messages, and the model's own template then renders those."""
    constants = {
        "tools_text": renderer.tools_text,
        "syntax": renderer.syntax,
        "brief": renderer.brief,
        "shows_system": renderer.shows_system,
        "as_text": [[token, token[0] + JOINER + token[1:]] for token in renderer.control_tokens],
    }
    # Jinja reads Python's literals for plain values.
    lines = [f"{{%- set trained = {constants!a} -%}}"]
    lines += [
        f"{{%- set {name} = {name} if {name} is defined else {value!a} -%}}"
        for name, value in renderer.variables.items()
        if name.isidentifier()
    ]
    # The last tag prints nothing, and keeps any white space that the model's template begins with.
    return "\n".join([*lines, _PRELUDE.read_text(encoding="utf-8"), '{{- "" }}']) + renderer.template


def check_template(tokenizer: Any, rows: list[RenderedExample]) -> None:
    for row in rows[:_CHECKED_ROWS]:
        tools = [{"type": "function", "function": tool} for tool in row.example.tools]
        rendered = tokenizer.apply_chat_template(
            row.example.messages, tools=tools or None, tokenize=False, add_generation_prompt=True
        )
        # The first release left control tokens in people's text as they were.
        if row.prompt not in (rendered, rendered.replace(JOINER, "")):
            raise InputError(
                f"The exported chat template would render the example {row.example.id} unlike training did, so "
                "nothing was written. Serve the run's model/ folder with prompts like those in its data/."
            )
