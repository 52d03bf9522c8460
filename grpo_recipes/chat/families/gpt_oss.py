"""gpt-oss: to=functions.F<|channel|>commentary json<|message|>{…}"""

from grpo_recipes.chat.family import Family, as_json, trl_calls_field, trl_template
from grpo_recipes.chat.translation import Field, JsonAfterHeader

_MARK = r"to=functions\."
_TOOL = _MARK + r"([^\s<]{1,200})"
_CHANNEL = r"<\|channel\|>commentary"
# The tool may stand before the channel or after it. TRL's template knows only the first.
_HEADER = rf"(?:{_TOOL} ?{_CHANNEL}|{_CHANNEL} {_TOOL}) ?(?:(?:<\|constrain\|>)?json)?<\|message\|>\s*"


def _calls_field(end: str) -> Field:
    return trl_calls_field("gptoss") | {"open_pattern": rf"(?:{_CHANNEL} )?{_MARK}(?P<name>[^\s<]+).*?<\|message\|>"}


SYNTAXES = {
    "gpt_oss": Family(
        write=lambda name, arguments: f"to=functions.{name}<|channel|>commentary json<|message|>{as_json(arguments)}",
        between_calls="<|end|><|start|>assistant ",
        before_calls=" ",
        before_words="<|channel|>final<|message|>",
        after_calls="<|call|>",
        thinking=("<|channel|>analysis<|message|>", "<|end|>"),
        translate=JsonAfterHeader(
            _HEADER,
            is_delivered=lambda header, arguments: True,
            trailer=r"\s*(?:<\|call\|>|<\|end\|>)?(?:<\|start\|>assistant)?\s*",
            marks=_MARK,
        ),
        mark=_MARK,
        mark_rank=4,
        calls_field=_calls_field,
        own_response_template=lambda: trl_template("gptoss"),
        vllm_parser="openai",
        vllm_reasoning_parser="openai_gptoss",
    )
}
