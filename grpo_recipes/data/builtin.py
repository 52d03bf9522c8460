"""A tool-calling dataset that is generated here, with no download. Its prompts are short enough for a CPU."""

import math
import random
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.data.builtin_tools import TOOLS, Tool


def generate(
    rows: Annotated[int, Field(ge=1)] = 2000,
    tools: Annotated[int, Field(ge=1, le=len(TOOLS))] = len(TOOLS),
    distractors: Annotated[int, Field(ge=0)] = 2,
) -> Iterator[Example]:
    """Always the same rows, each with a request of its own. The first 12 tools take one argument, the rest two."""
    chosen = TOOLS[:tools]
    possible = sum(len(tool.phrasings) * math.prod(map(len, tool.parameters.values())) for tool in chosen)
    if rows > possible:
        raise InputError(
            f"dataset.rows={rows}: {tools} tools give {possible} requests. Lower it, or add dataset.tools."
        )
    if distractors >= tools:
        raise InputError(f"dataset.distractors={distractors}: it must be less than dataset.tools={tools}.")
    chance = random.Random(0)
    requests: set[str] = set()
    while len(requests) < rows:
        tool = chance.choice(chosen)
        arguments = {name: chance.choice(values) for name, values in tool.parameters.items()}
        request = chance.choice(tool.phrasings).format(**arguments)
        if request in requests:
            continue
        offered = [tool, *chance.sample([other for other in chosen if other is not tool], distractors)]
        chance.shuffle(offered)
        yield Example(
            id=str(len(requests)),
            messages=[{"role": "user", "content": request}],
            tools=[_schema(other) for other in offered],
            answer=[{"name": tool.name, "arguments": arguments}],
        )
        requests.add(request)


def _schema(tool: Tool) -> ToolSchema:
    properties: JsonObject = {
        name: {"type": "integer" if isinstance(values[0], int) else "string"}
        for name, values in tool.parameters.items()
    }
    parameters: JsonObject = {"type": "object", "properties": properties}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}
