"""`dataset=xlam`: Salesforce's rows of `query`, `tools` and `answers`."""

import json
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from grpo_recipes.core.example import Dropped, Example, Item
from grpo_recipes.core.paths import LocalPath
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.columns.usage import ColumnUsage
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.values import BadRow, parsed
from grpo_recipes.data.rows import map_rows
from grpo_recipes.data.tool_calls import KNOWN_COLUMNS, read_calls


def load(
    hub_id: str = "Salesforce/xlam-function-calling-60k",
    path: LocalPath | None = None,
    single_call: bool = False,
    max_tools_chars: Annotated[int, Field(ge=1)] | None = None,
    encoding: str | None = None,
    rewards: RewardNeeds | None = None,
) -> Iterator[Item]:
    def mapper(row_id: str, values: Cells) -> Iterator[Example | Dropped]:
        missing = [name for name in ("query", "tools", "answers") if values.get(name) is None]
        if missing:
            raise BadRow(f"lacks {', '.join(missing)}, which an xLAM row has. For other formats, use dataset=file")
        [item] = read_calls(row_id, values, single_call)
        wanted = isinstance(item, Example) or item.detail
        if wanted and max_tools_chars and len(json.dumps(parsed(values["tools"], "`tools`"))) >= max_tools_chars:
            item = Dropped(row_id, "tools too long (dataset.max_tools_chars)")
        yield item

    usage = ColumnUsage(rewards or RewardNeeds())
    yield from map_rows(Source(path, KNOWN_COLUMNS, hub_id, encoding=encoding), mapper, usage)
    yield from usage.report()
