"""Glaive's own files, which hold a conversation as one text."""

import re
from collections.abc import Iterator

from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.formats import conversation
from grpo_recipes.data.parsing.cells import CONVERSATIONS, cell_of, system_of

PRIORITY = 30
_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_SPEAKER = re.compile(rf"(?:^|\n)({'|'.join(_ROLES)}):")


def matches(row: Cells) -> bool:
    chat = cell_of(row, *CONVERSATIONS)
    return isinstance(chat, str) and chat.lstrip().startswith("USER:")


def examples(row_id: str, row: Cells, no_call_turns: bool) -> Iterator[Example | Dropped]:
    _, *parts = _SPEAKER.split(str(cell_of(row, *CONVERSATIONS)).lstrip().replace("<|endoftext|>", ""))
    turns = [{"role": _ROLES[who], "content": text.strip()} for who, text in zip(parts[::2], parts[1::2], strict=True)]
    system = system_of(row).removeprefix("SYSTEM:").strip()
    return conversation.examples(row_id, row | {"system": system, "messages": turns}, no_call_turns)
