"""GLM: <tool_call>F<arg_key>K</arg_key><arg_value>V</arg_value></tool_call>. GLM-4.5 puts each tag on a line."""

from dataclasses import replace
from functools import partial

from grpo_recipes.chat.family import Family, as_json, trl_calls_field
from grpo_recipes.chat.translation import CLOSE, OPEN, Blocks, Field, read_by_transformers
from grpo_recipes.core.messages import JsonObject

_SHAPE = r"[^\s<{\[]++\s*+(?>(?:<arg_key>[^<]++</arg_key>\s*+<arg_value>.*?</arg_value>\s*+))*+"


def _write(name: str, arguments: JsonObject, gap: str) -> str:
    values = {key: value if isinstance(value, str) else as_json(value) for key, value in arguments.items()}
    pairs = [f"<arg_key>{key}</arg_key>{gap}<arg_value>{value}</arg_value>" for key, value in values.items()]
    return gap.join([f"<tool_call>{name}", *pairs, "</tool_call>"])


def _calls_field() -> Field:
    return trl_calls_field("glm4moe", value_parser={"name": "text", "args": {"strip": False}})


_GLM45 = Family(
    write=partial(_write, gap="\n"),
    before_calls="\n",
    before_words="\n",
    after_calls="<|observation|>",
    after_words="<|user|>",
    translate=Blocks(OPEN, CLOSE, _SHAPE, lambda body, tools: read_by_transformers(_calls_field(), body, tools)),
    needs_types=True,
    calls_field=lambda end: _calls_field(),
    vllm_parser="glm45",
    vllm_reasoning_parser="glm45",
)
SYNTAXES = {
    "glm45": _GLM45,
    "glm47": replace(
        _GLM45,
        write=partial(_write, gap=""),
        between_calls="",
        before_calls="",
        before_words="",
        mark=r"<tool_call>[\w.-]+\s*(<arg_key>|</tool_call>)",
        mark_rank=2,
        vllm_parser="glm47",
        ollama_renderer="glm-4.7",
    ),
}
