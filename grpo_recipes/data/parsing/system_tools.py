"""Takes a tool list out of a system message. Left there, it would compete with the list that we render."""

import json
import re

from grpo_recipes.data.parsing.messages import blocks
from grpo_recipes.data.parsing.values import BadRow, parsed_list

# Where the stock instructions of Kimi, Qwen, Hermes and Glaive begin. A person's own text before them is kept.
_STOCK_TEXT = re.compile(
    r"<\|im_system\|>tool_declare|^# Tools$|You are a function calling AI model|"
    r"You are a helpful assistant with access to the following functions",
    re.MULTILINE,
)
_DECODER = json.JSONDecoder()


def split_system(text: str) -> tuple[str, list[object]]:
    """The message without its tools, and the tools."""
    stock = _STOCK_TEXT.search(text)
    # The instructions mention an empty <tools></tools> before the real one.
    listing = max(blocks(text, "tools"), key=len, default=text[stock.start() :] if stock else "")
    tools = _objects(listing)
    if not tools:
        return text, []
    if stock:
        return text[: stock.start()].strip(), tools
    before, _, after = text.partition(listing)
    return (before.rstrip().removesuffix("<tools>") + after.lstrip().removeprefix("</tools>")).strip(), tools


def _objects(listing: str) -> list[object]:
    try:
        return [tool for tool in parsed_list(listing, "the tools") if isinstance(tool, dict)]
    except BadRow:
        pass
    found, position = [], 0
    while (position := listing.find("{", position)) >= 0:
        try:
            value, position = _DECODER.raw_decode(listing, position)
        except (ValueError, RecursionError):
            break
        found.append(value)
    return found
