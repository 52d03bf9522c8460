"""Takes a tool list out of a system message. Left there, it would compete with the list that we render."""

import itertools
import json
import re

from grpo_recipes.data.parsing.text_calls import blocks
from grpo_recipes.data.parsing.tools import is_tool
from grpo_recipes.data.parsing.values import BadRow, parsed_list

# Where the stock instructions of Kimi, Qwen, Hermes and Glaive begin.
_STOCK_TEXT = re.compile(
    r"<\|im_system\|>tool_declare|^# Tools$|You are a function calling AI model|"
    r"You are a helpful assistant with access to the following functions",
    re.MULTILINE,
)
# A stock sentence is known by its subject, which is how tools are listed and how calls are written.
_STOCK_SENTENCE = re.compile(
    r"</?(?:tools|tool_call|tool_response|function|parameter|response|think|arg_key|arg_value|IMPORTANT)\b|<\|im_|"
    r"^# Tools$|\b(?:use|xml|within|in) tags\b|function (?:signatures|calling AI)|call one or more functions|pydantic|"
    r"assumptions about what values|the available tools|access to the following functions|^Use them\b|"
    r"(?:function|tool) call.*\b(?:json|format|schema)\b|choose to call a function|Required parameters MUST|"
    r"\bcalls as a (?:python|json)|\[func\w*\(|decide to return the function call|NO other text",
    re.IGNORECASE,
)
_SAMPLE = re.compile(r"<(tool_call|IMPORTANT)>\n.*?</\1>|<\|im_system\|>tool_declare.*?(?:<\|im_end\|>|\Z)", re.DOTALL)
_LIST_OF_OBJECTS = re.compile(r'\[\s*\{\s*"')
_LISTS_TRIED = 20
_INTRODUCTION = re.compile(r"(?:^|(?<=[.!?] ))[^.!?\n]{0,200}:\Z", re.MULTILINE)
_DECODER = json.JSONDecoder()


def split_system(text: str) -> tuple[str, list[object]]:
    """The message without its tools and their stock instructions, and the tools."""
    stock = _STOCK_TEXT.search(text)
    # The instructions mention an empty <tools></tools> before the real one.
    tagged = max(blocks(text, "tools"), key=len, default=None)
    if stock and tagged is None:
        tools, listing = _objects(text[stock.start() :])
    else:
        tools, listing = _objects(tagged or "")
    if not tools:
        return _split_at_a_list(text)
    before, _, after = text.partition(tagged or listing)
    if not stock:
        return (before.rstrip().removesuffix("<tools>") + after.lstrip().removeprefix("</tools>")).strip(), tools
    own = before[: stock.start()]
    rest = without_stock_text(f"{before[stock.start() :]}\n{after}")
    return "\n\n".join(filter(None, (own.strip(), rest))), tools


def _split_at_a_list(text: str) -> tuple[str, list[object]]:
    """A JSON list of tools in the middle of prose, as in ToolACE."""
    for start in itertools.islice(_LIST_OF_OBJECTS.finditer(text), _LISTS_TRIED):
        try:
            listed, end = _DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if all(map(is_tool, listed)):
            before = _INTRODUCTION.sub("", text[: start.start()].rstrip().removesuffix("```json").rstrip())
            after = without_stock_text(text[end:].lstrip(". \n").removeprefix("```"))
            return "\n\n".join(filter(None, (before.strip(), after))), listed
    return text, []


def without_stock_text(text: str) -> str:
    lines = []
    for line in _SAMPLE.sub("", text).split("\n"):
        sentences = re.split(r"(?<=[.!?]) +(?=[A-Z])", line)
        is_schema = line.lstrip().startswith("{") and bool(re.search("[\"']arguments[\"']", line))
        kept = [sentence for sentence in sentences if not (is_schema or _STOCK_SENTENCE.search(sentence))]
        if kept or not line:
            lines.append(" ".join(kept))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


def _objects(listing: str) -> tuple[list[object], str]:
    """The objects, and the stretch of text from the first to the last."""
    try:
        return [tool for tool in parsed_list(listing, "the tools") if isinstance(tool, dict)], listing
    except BadRow:
        pass
    found = []
    end = 0
    position = listing.find("{")
    while position >= 0:
        try:
            value, end = _DECODER.raw_decode(listing, position)
        except (ValueError, RecursionError):
            break
        found.append(value)
        position = listing.find("{", end)
    return found, listing[listing.find("{") : end]
