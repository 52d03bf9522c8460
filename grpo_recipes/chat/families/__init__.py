"""How each model family writes a call, and what vLLM calls its parser for it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import JsonValue

from grpo_recipes.chat import translation
from grpo_recipes.config.schema import Syntax
from grpo_recipes.core.messages import FunctionCall, JsonObject


@dataclass(frozen=True)
class Family:
    write: Callable[[str, JsonObject], str]
    translate: translation.Translator
    vllm_parser: str
    between_calls: str = "\n"
    around_calls: tuple[str, str] = ("", "")
    # Such calls can be written into any chat template's messages. The others need the family's own template.
    is_portable: bool = False
    # Such values have no quotes, and take their types from the tool's schema.
    needs_types: bool = False
    # What stands between the prompt and a reply, and the token after it where that is not the usual end of turn.
    before_calls: str = ""
    before_words: str = ""
    after_calls: str | None = None
    after_words: str | None = None
    vllm_reasoning_parser: str = "qwen3"
    # The family's templates disagree on `true` or `True` and on `null` or `None`. This writes the other way.
    write_respelled: Callable[[str, JsonObject], str] | None = None


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object(name: str, arguments: JsonObject, key: str = "arguments") -> str:
    return _json({"name": name, key: arguments})


def _hermes(name: str, arguments: JsonObject) -> str:
    # Servers end the block at the first closing tag, even within a string.
    text = _object(name, arguments).replace("</tool_call>", "<\\/tool_call>")
    return f"<tool_call>\n{text}\n</tool_call>"


def _qwen3_coder(name: str, arguments: JsonObject, as_json: tuple[type, ...] = (dict, list)) -> str:
    values = {key: _json(value) if isinstance(value, as_json) else value for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def _glm(name: str, arguments: JsonObject, gap: str) -> str:
    values = {key: value if isinstance(value, str) else _json(value) for key, value in arguments.items()}
    pairs = [f"<arg_key>{key}</arg_key>{gap}<arg_value>{value}</arg_value>" for key, value in values.items()]
    return gap.join([f"<tool_call>{name}", *pairs, "</tool_call>"])


def _gemma(name: str, arguments: JsonObject, marks: translation.GemmaMarks, null: str = "null") -> str:
    def written(value: JsonValue) -> str:
        if value is None:
            return null
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{written(value[key])}" for key in sorted(value, key=str.lower)) + "}"
        if isinstance(value, list):
            return f"[{','.join(map(written, value))}]"
        return f"{marks.quote}{value}{marks.quote}" if isinstance(value, str) else _json(value)

    return f"{marks.opening}call:{name}{written(arguments)}{marks.closing}"


def _pythonic(name: str, arguments: JsonObject) -> str:
    def written(value: JsonValue) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{_json(key)}: {written(item)}" for key, item in value.items()) + "}"
        if isinstance(value, list):
            return f"[{', '.join(map(written, value))}]"
        return _json(value) if isinstance(value, str) else repr(value)

    return f"{name}({', '.join(f'{key}={written(value)}' for key, value in arguments.items())})"


_HERMES = Family(_hermes, translation.hermes, "hermes", is_portable=True)
_GLM47 = Family(
    partial(_glm, gap=""),
    translation.glm,
    "glm47",
    between_calls="",
    needs_types=True,
    after_calls="<|observation|>",
    after_words="<|user|>",
    vllm_reasoning_parser="glm45",
)
FAMILIES: dict[Syntax, Family] = {
    "hermes": _HERMES,
    "tagged": replace(_HERMES, write=lambda name, arguments: f"<tool_call>{_object(name, arguments)}</tool_call>"),
    "mistral": Family(
        _object,
        translation.mistral_list,
        "mistral",
        between_calls=", ",
        around_calls=("[TOOL_CALLS][", "]"),
        is_portable=True,
        vllm_reasoning_parser="mistral",
    ),
    "mistral_args": Family(
        lambda name, arguments: f"[TOOL_CALLS]{name}[ARGS]{_json(arguments)}",
        translation.mistral_args,
        "mistral",
        between_calls="",
        vllm_reasoning_parser="mistral",
    ),
    "llama": Family(partial(_object, key="parameters"), translation.llama, "llama3_json", "; ", is_portable=True),
    "pythonic": Family(_pythonic, translation.pythonic, "llama4_pythonic", ", ", ("[", "]")),
    "qwen3_coder": Family(
        _qwen3_coder,
        translation.qwen3_coder,
        "qwen3_coder",
        needs_types=True,
        write_respelled=partial(_qwen3_coder, as_json=(dict, list, bool, type(None))),
    ),
    "glm45": replace(
        _GLM47,
        write=partial(_glm, gap="\n"),
        vllm_parser="glm45",
        between_calls="\n",
        before_calls="\n",
        before_words="\n",
    ),
    "glm47": _GLM47,
    "gpt_oss": Family(
        lambda name, arguments: f"to=functions.{name}<|channel|>commentary json<|message|>{_json(arguments)}",
        translation.gpt_oss,
        "openai",
        between_calls="<|end|><|start|>assistant ",
        before_calls=" ",
        before_words="<|channel|>final<|message|>",
        after_calls="<|call|>",
        vllm_reasoning_parser="openai_gptoss",
    ),
    "gemma4": Family(
        partial(_gemma, marks=translation.GEMMA4),
        translation.gemma4,
        "gemma4",
        between_calls="",
        after_calls="<|tool_response>",
        vllm_reasoning_parser="gemma4",
        write_respelled=partial(_gemma, marks=translation.GEMMA4, null="None"),
    ),
    "functiongemma": Family(
        partial(_gemma, marks=translation.FUNCTIONGEMMA),
        translation.functiongemma,
        "functiongemma",
        between_calls="",
        after_calls="<start_function_response>",
        write_respelled=partial(_gemma, marks=translation.FUNCTIONGEMMA, null="None"),
    ),
}


def family_of(syntax: Syntax) -> Family:
    """A plan replaces `auto` by the model's syntax. Without a model it means the commonest one."""
    return FAMILIES.get(syntax, _HERMES)


def write_calls(calls: Sequence[FunctionCall], syntax: Syntax, respelled: bool = False) -> str:
    family = family_of(syntax)
    write = family.write_respelled if respelled and family.write_respelled else family.write
    texts = (write(call["name"], call.get("arguments", {})) for call in calls)
    return family.between_calls.join(texts).join(family.around_calls)
