"""Qwen3.5 and Qwen3-Coder: <tool_call><function=F><parameter=K>V</parameter></function></tool_call>"""

from functools import partial

from grpo_recipes.chat.family import Family, as_json, trl_calls_field
from grpo_recipes.chat.translation import CLOSE, OPEN, Blocks, Field, read_by_transformers
from grpo_recipes.core.messages import JsonObject

_PARAMETER = r"<parameter=[^\n>]++>(?:(?!<parameter=).)*?</parameter>\s*+"
_SHAPE = rf"\s*+<function=[^\n>]++>\s*+(?>(?:{_PARAMETER}))*+</function>\s*+"


def _write(name: str, arguments: JsonObject, json_types: tuple[type, ...] = (dict, list)) -> str:
    values = {key: as_json(value) if isinstance(value, json_types) else value for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def _calls_field() -> Field:
    """As in vLLM, a value loses only the line breaks around it. TRL's pattern would strip its indentation."""
    return trl_calls_field(
        "qwen3_5",
        tag_pattern=r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>",
        value_parser={"name": "text", "args": {"strip": False}},
    )


SYNTAXES = {
    "qwen3_coder": Family(
        write=_write,
        write_respelled=partial(_write, json_types=(dict, list, bool, type(None))),
        translate=Blocks(OPEN, CLOSE, _SHAPE, lambda body, tools: read_by_transformers(_calls_field(), body, tools)),
        needs_types=True,
        mark=r"<tool_call>\s*<function=",
        mark_rank=1,
        calls_field=lambda end: _calls_field(),
        vllm_parser="qwen3_coder",
        ollama_renderer="qwen3-coder",
    )
}
