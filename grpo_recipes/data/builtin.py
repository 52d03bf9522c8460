"""A tool-calling dataset that is generated here, with no download. Its prompts are short enough for a CPU."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from typing import Annotated, Any

import yaml
from pydantic import Field

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, Item, Placement
from grpo_recipes.core.messages import JsonObject, ToolSchema

_SOURCE = yaml.safe_load(resources.files("grpo_recipes.data").joinpath("builtin.yaml").read_bytes())
_TOOLS = _SOURCE["tools"]
Values = dict[str, Sequence[str | int]]
Share = Annotated[float, Field(ge=0, lt=1)]
VALUES, NEW_VALUES = (
    Values(source["words"]) | {name: range(*ends) for name, ends in source["numbers"].items()}
    for source in (_SOURCE, _SOURCE["held_out"])
)


def generate(
    rows: Annotated[int, Field(ge=1)] = 2000,
    tools: Annotated[int, Field(ge=1, le=len(_TOOLS))] = len(_TOOLS),
    distractors: Annotated[int, Field(ge=0)] = 2,
    hold_out: Share = 0,
    same_tools: bool = False,
) -> Iterator[Item]:
    """Always the same rows, each with a request of its own. The first 12 tools take one argument, the rest two.

    With `same_tools`, every row lists all the tools in one order, as the requests of one application do.
    """
    chosen = _TOOLS[:tools]
    renewed = [tool | {"phrasings": _SOURCE["held_out"]["phrasings"][tool["name"]]} for tool in chosen]
    possible = _possible(chosen, VALUES)
    if rows > possible:
        raise InputError(
            f"dataset.rows={rows}: {tools} tools give {possible} requests. Lower it, or add dataset.tools."
        )
    if distractors >= tools:
        raise InputError(f"dataset.distractors={distractors}: it must be less than dataset.tools={tools}.")
    new = min(int(hold_out * rows), _possible(renewed, NEW_VALUES))
    sides = [_rows(chosen, VALUES, distractors), _rows(renewed, NEW_VALUES, distractors)]
    if same_tools:
        listed = [_schema(tool["name"], tool["description"], tool["parameters"]) for tool in chosen]
        sides = [(replace(row, tools=listed) for row in side) for side in sides]
    return with_held_out(sides[0], sides[1], rows, new)


def with_held_out(usual: Iterator[Example], renewed: Iterator[Example], rows: int, new: int) -> Iterator[Item]:
    """The last rows have values and phrasings of their own, and are never trained on."""
    examples = itertools.chain(itertools.islice(usual, rows - new), itertools.islice(renewed, new))
    for number, example in enumerate(examples):
        yield replace(example, id=str(number))
        if new:
            yield Placement(str(number), "train" if number < rows - new else "held_out")


def _possible(tools: list[Any], values: Values) -> int:
    return sum(len(tool["phrasings"]) * math.prod(len(values[key]) for key in tool["parameters"]) for tool in tools)


def _rows(tools: list[Any], values: Values, distractors: int) -> Iterator[Example]:
    chance = random.Random(0)
    requests: set[str] = set()
    while True:
        tool = chance.choice(tools)
        arguments = {name: chance.choice(values[name]) for name in tool["parameters"]}
        request = chance.choice(tool["phrasings"]).format(**arguments)
        if request in requests:
            continue
        listed = [tool, *chance.sample([other for other in tools if other is not tool], distractors)]
        chance.shuffle(listed)
        requests.add(request)
        yield Example(
            id="",
            messages=[{"role": "user", "content": request}],
            tools=[_schema(other["name"], other["description"], other["parameters"]) for other in listed],
            answer=[{"name": tool["name"], "arguments": arguments}],
        )


def _schema(name: str, description: str, parameters: list[str]) -> ToolSchema:
    properties: JsonObject = {key: {"type": json_type(VALUES[key])} for key in parameters}
    return {"name": name, "description": description, "parameters": {"type": "object", "properties": properties}}


def json_type(values: Sequence[str | int]) -> str:
    return "integer" if isinstance(values, range) else "string"
