"""Derives further training rows from rows that have tools and calls, so that a model learns to read its tools."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.config.schema import Augment
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.rewards.tool_call.expected import is_calls

KINDS = ("decline", "distractors", "reorder", "mask_names")
_DRAWS = 50


def derive_rows(examples: Sequence[Example], settings: Augment, seed: int) -> Iterator[Example]:
    """Only the new rows. Every tool in them comes from `examples`, so held-out tools stay held out."""
    if not any(getattr(settings, kind) for kind in KINDS):
        return
    usable = [row for row in examples if row.tools and is_calls(row.answer)]
    pool = list({_plain(tool["name"]): tool for row in usable for tool in row.tools}.values())
    for row in usable:
        for kind in KINDS:
            chance = random.Random(f"{seed}:{kind}:{row.id}".encode(errors="replace"))
            if chance.random() >= getattr(settings, kind):
                continue
            changed = _derive(kind, row, pool, settings, chance)
            if changed:
                yield replace(changed, id=f"{row.id}+{kind}")


def derived_kind(example: Example) -> str | None:
    return next((kind for kind in KINDS if example.id.endswith(f"+{kind}")), None)


def _derive(
    kind: str, row: Example, pool: list[ToolSchema], settings: Augment, chance: random.Random
) -> Example | None:
    if kind == "decline":
        return _declined(row, _others(row, pool, 1, chance))
    if kind == "distractors":
        # A further tool might be just the one that a row without a call was lacking.
        if not row.answer:
            return None
        tools = list(row.tools)
        for tool in _others(row, pool, settings.distractor_tools, chance):
            tools.insert(chance.randint(0, len(tools)), tool)
        return replace(row, tools=tools) if tools != row.tools else None
    if kind == "reorder":
        shuffles = (chance.sample(row.tools, len(row.tools)) for _ in range(_DRAWS))
        return next((replace(row, tools=tools) for tools in shuffles if tools != row.tools), None)
    return _masked(row, chance)


def _others(row: Example, pool: list[ToolSchema], count: int, chance: random.Random) -> list[ToolSchema]:
    """A tool with a listed one's name or description may do the same, and would make the gold answer ambiguous."""
    taken = {mark for tool in row.tools for mark in _marks(tool)}
    drawn = chance.sample(pool, min(len(pool), _DRAWS + count))
    return [tool for tool in drawn if taken.isdisjoint(_marks(tool))][:count]


def _declined(row: Example, substitutes: list[ToolSchema]) -> Example | None:
    """A row that would be left with no tool gets another, or its prompt would show the answer."""
    needed = {call["name"] for call in _calls(row.answer)}
    earlier = {call["name"] for message in row.messages for call in calls_in(message)}
    removed = {mark for tool in row.tools if tool["name"] in needed for mark in _marks(tool)}
    tools = [tool for tool in row.tools if removed.isdisjoint(_marks(tool))] or substitutes
    if not (needed and tools) or needed & earlier or row.messages[-1]["role"] != "user":
        return None
    return replace(row, tools=tools, answer=[], demonstration=[])


def _masked(row: Example, chance: random.Random) -> Example | None:
    """Only what has a description loses its name, since nothing else would say what it is."""
    numbers = iter(chance.sample(range(10, 100 + len(row.tools)), len(row.tools)))
    names: dict[str, tuple[str, dict[str, str]]] = {}
    tools: list[Any] = []
    for tool in row.tools:
        parameters: Any = tool.get("parameters") or {}
        properties = parameters.get("properties") if isinstance(parameters.get("properties"), dict) else {}
        described = [key for key, spec in properties.items() if isinstance(spec, dict) and spec.get("description")]
        free = [f"arg_{number}" for number in range(10 + 2 * len(properties)) if f"arg_{number}" not in properties]
        keys = dict(zip(described, chance.sample(free, len(described)), strict=True))
        name = f"tool_{next(numbers)}" if tool.get("description") else tool["name"]
        names[tool["name"]] = name, keys
        changes = {key: _rekeyed(parameters[key], keys) for key in ("properties", "required") if key in parameters}
        masked = {**tool, "name": name}
        if changes:
            masked["parameters"] = parameters | changes
        tools.append(masked)

    def masked_call(call: Any) -> Any:
        name, keys = names.get(call["name"], (call["name"], {}))
        return (
            call | {"name": name} | {key: _rekeyed(call[key], keys) for key in ("arguments", "allowed") if key in call}
        )

    def masked_message(message: Any) -> Any:
        calls = [{"type": "function", "function": masked_call(call)} for call in calls_in(message)]
        return message | {"tool_calls": calls} if calls else message

    # Text that names a tool would point at nothing afterwards.
    texts = [message["content"] for message in (*row.messages, *row.demonstration)]
    mentioned = any(name in text for name in names if re.search(r"[_.-]|[a-z][A-Z]", name) for text in texts)
    if mentioned or tools == row.tools or len({tool["name"] for tool in tools}) < len(names):
        return None
    messages = list(map(masked_message, row.messages))
    demonstration = list(map(masked_message, row.demonstration))
    answer = list(map(masked_call, _calls(row.answer)))
    return Example(row.id, messages, tools, answer, demonstration, checked_only=row.checked_only)


def _rekeyed(value: Any, keys: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {keys.get(key, key): item for key, item in value.items()}
    if isinstance(value, list):
        return [keys.get(key, key) if isinstance(key, str) else key for key in value]
    return value


def _calls(answer: Any) -> list[Any]:
    return answer if isinstance(answer, list) else [answer]


def _marks(tool: ToolSchema) -> set[str]:
    return {_plain(tool["name"]), _plain(tool.get("description") or "")} - {""}


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", str(text)).casefold()
