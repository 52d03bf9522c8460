"""What a module in chat/families/ says about a syntax for calls."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.translation import Field, Translator
from grpo_recipes.core.messages import JsonObject


@dataclass(frozen=True, kw_only=True)
class Family:
    # Writing
    write: Callable[[str, JsonObject], str]
    # The family's templates disagree on `true` or `True` and on `null` or `None`. This writes the other way.
    write_respelled: Callable[[str, JsonObject], str] | None = None
    between_calls: str = "\n"
    around_calls: tuple[str, str] = ("", "")
    # Such a call is fixed text around the JSON of its name and of its arguments, and can be written into any chat
    # template's messages. The others need the family's own template.
    is_portable: bool = False
    # What `write` replaces within that JSON, so that an exported template can do the same.
    escapes: tuple[tuple[str, str], ...] = ()
    # What stands between the prompt and a reply, and the token after it where that is not the usual end of turn.
    before_calls: str = ""
    before_words: str = ""
    after_calls: str | None = None
    after_words: str | None = None
    # How the block of thinking opens and closes.
    thinking: tuple[str, str] = ("<think>", "</think>")

    # Reading. Syntaxes with the same `translate` are one to a model.
    translate: Translator
    # Such values have no quotes, and take their types from the tool's schema.
    needs_types: bool = False
    # A pattern that shows this syntax in a reply of any model. Where several match, the lowest rank wins.
    mark: str | None = None
    mark_rank: int = 0

    # Serving. The response template's field for calls is made from the pattern of a reply's end.
    calls_field: Callable[[str], Field]
    # The response template around that field, where a reply is not thinking and then words or calls.
    own_response_template: Callable[[], dict[str, Any]] | None = None
    vllm_parser: str
    vllm_reasoning_parser: str = "qwen3"
    # Ollama's own prompt and parser, which it needs for calls that are not JSON.
    ollama_renderer: str | None = None

    def around_json(self) -> tuple[str, str, str]:
        """A portable call's text before its name, between that and its arguments, and after those."""
        before, rest = self.write("N-MARK", {}).split('"N-MARK"', 1)
        between, after = rest.split("{}", 1)
        return before, between, after


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def trl_template(name: str) -> dict[str, Any]:
    """One of TRL's response templates. This imports torch."""
    from trl import chat_template_utils

    return getattr(chat_template_utils, f"{name}_template")


def trl_calls_field(name: str, **content_args: object) -> Field:
    field = trl_template(name)["fields"]["tool_calls"]
    if not content_args:
        return field
    return field | {"content_args": field["content_args"] | content_args}
