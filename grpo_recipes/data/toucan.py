"""`dataset=toucan`: Agent-Ark's conversations with real MCP servers."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from grpo_recipes.core.example import Item
from grpo_recipes.core.paths import LocalPath
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.columns.usage import ColumnUsage
from grpo_recipes.data.columns.where import RowFilter
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.rows import map_rows
from grpo_recipes.data.tool_calls import KNOWN_COLUMNS, CallReader


def load(
    hub_id: str = "Agent-Ark/Toucan-1.5M",
    config: Literal["Qwen3", "Kimi-K2", "OSS", "SFT"] = "Qwen3",
    path: LocalPath | None = None,
    max_rows: Annotated[int, Field(ge=1)] = 2000,
    single_call: bool = False,
    no_call_turns: bool = False,
    where: str | None = None,
    rewards: RewardNeeds | None = None,
) -> Iterator[Item]:
    source = Source(path, KNOWN_COLUMNS, hub_id, config, max_rows=max_rows)
    calls = CallReader(single_call, no_call_turns)
    usage = ColumnUsage(rewards or RewardNeeds(), where=RowFilter(where) if where else None)
    yield from map_rows(source, calls.read, usage)
    yield from calls.report()
    yield from usage.report()
