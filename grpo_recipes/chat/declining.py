"""Whether a reply declines to call: it says something in words, and tries no call in any model's syntax."""

import re
from collections.abc import Collection

from grpo_recipes.chat.families import marked_syntax

# Beside the families' own marks: broken ones, and those of models that we have no family for.
_OTHER_MARKS = re.compile(r"</?tool_call|<\|tool_call|<\|python_tag\|>|<function_|<invoke |<tool_use|<｜tool")
_NAME = r"([\w.-]{1,200}+)"
# Each finds a name where a call would have its tool's.
_CALLED = (
    re.compile(
        rf"""\b(?:name|function|tool|tool_name|action)\\?["']? ?[:=>]\s{{0,8}}\\?["']?{_NAME}(?![ ]\w)""", re.IGNORECASE
    ),
    re.compile(rf"""(?<![\w.-]){_NAME}(?:\(\s{{0,20}}(?:\w{{1,99}} ?[=:]|["'{{\[\d-])|["']?:?\s{{0,2}}\{{|\[ARGS\])"""),
    re.compile(rf"^[ \t\[`]{{0,20}}{_NAME}(?:\([^()\n]{{0,200}}\)?[\]`;]{{0,3}}[ \t]*+$|\(\),)", re.MULTILINE),
)
_WORD = re.compile(r"[^\W_]+")
_STUTTER = re.compile(r"(\D)\1++|(\d)\2{15,}+")


def tries_a_call(text: str, tools: Collection[str]) -> bool:
    if _OTHER_MARKS.search(text) or marked_syntax(text):
        return True
    if text.startswith(("{", "[")) and '"name"' in text:
        return True
    names = (name for pattern in _CALLED for name in pattern.findall(text))
    return text.strip("`. ") in tools or any(name in tools or name.partition(".")[2] in tools for name in names)


def is_prose(text: str) -> bool:
    """A number is. Markup alone, stray brackets and a loop of one word are not. The meaning is not judged."""
    words = _WORD.findall(re.sub(r"<[^<>\s]{1,40}>|```\w{0,20}|\bnull\b", " ", text))
    is_varied = len(set(words)) >= min(len(words) / 3, 8) and not all(map(_STUTTER.fullmatch, words))
    closes_first = 0 <= text.find("}") < text.find("{")
    is_object = text.startswith("{") and text.endswith("}")
    return is_varied and not closes_first and not is_object
