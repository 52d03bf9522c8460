"""A tool-calling dataset that is generated here, with no download. Its prompts are short enough for a CPU."""

import math
import random
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Annotated

import yaml
from pydantic import Field

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, ToolSchema

_SOURCE = yaml.safe_load(resources.files("grpo_recipes.data").joinpath("builtin.yaml").read_bytes())
_TOOLS = _SOURCE["tools"]
VALUES: dict[str, Sequence[str | int]] = _SOURCE["words"] | {k: range(*ends) for k, ends in _SOURCE["numbers"].items()}


def generate(
    rows: Annotated[int, Field(ge=1)] = 2000,
    tools: Annotated[int, Field(ge=1, le=len(_TOOLS))] = len(_TOOLS),
    distractors: Annotated[int, Field(ge=0)] = 2,
) -> Iterator[Example]:
    """Always the same rows, each with a request of its own. The first 12 tools take one argument, the rest two."""
    chosen = _TOOLS[:tools]
    possible = sum(len(tool["phrasings"]) * math.prod(len(VALUES[k]) for k in tool["parameters"]) for tool in chosen)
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
        arguments = {name: chance.choice(VALUES[name]) for name in tool["parameters"]}
        request = chance.choice(tool["phrasings"]).format(**arguments)
        if request in requests:
            continue
        listed = [tool, *chance.sample([other for other in chosen if other is not tool], distractors)]
        chance.shuffle(listed)
        yield Example(
            id=str(len(requests)),
            messages=[{"role": "user", "content": request}],
            tools=[_schema(other["name"], other["description"], other["parameters"]) for other in listed],
            answer=[{"name": tool["name"], "arguments": arguments}],
        )
        requests.add(request)


def _schema(name: str, description: str, parameters: list[str]) -> ToolSchema:
    properties: JsonObject = {key: {"type": json_type(VALUES[key])} for key in parameters}
    return {"name": name, "description": description, "parameters": {"type": "object", "properties": properties}}


def json_type(values: Sequence[str | int]) -> str:
    return "integer" if isinstance(values, range) else "string"
