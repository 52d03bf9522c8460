"""Llama 3: {"name": F, "parameters": {…}}"""

from grpo_recipes.chat.family import Family, as_json, trl_calls_field
from grpo_recipes.chat.translation import Field, JsonAfterHeader

_HEADER = r'(?:<\|python_tag\|>\s{0,8})?(?=\{\s{0,64}"(?:name|type|parameters)")|<function=([^>\s]{1,200})>'


def _calls_field(end: str) -> Field:
    return trl_calls_field("llama3") | {"close_pattern": rf'\}}(?:; (?=\{{"name")|{end}|$)'}


SYNTAXES = {
    "llama": Family(
        write=lambda name, arguments: as_json({"name": name, "parameters": arguments}),
        between_calls="; ",
        is_portable=True,
        translate=JsonAfterHeader(
            _HEADER, is_delivered=lambda header, call: not header[1] and ("parameters" in call or "arguments" in call)
        ),
        mark=r"<function=|<\|python_tag\|>\s*\{",
        mark_rank=7,  # Qwen3-Coder's calls hold <function= too.
        calls_field=_calls_field,
        vllm_parser="llama3_json",
    )
}
