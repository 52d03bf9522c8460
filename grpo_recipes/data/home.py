"""`dataset=home`: generated requests to a voice assistant, for the environment in tools/home.py."""

import itertools
import random
from collections.abc import Iterator
from importlib import resources
from typing import Annotated

import yaml
from pydantic import Field

from grpo_recipes.chat.forms import calling
from grpo_recipes.core.example import Example, Item
from grpo_recipes.data.builtin import Share, with_held_out

_SOURCE = yaml.safe_load(resources.files("grpo_recipes.data").joinpath("home.yaml").read_bytes())


def generate(
    rows: Annotated[int, Field(ge=1, le=2500)] = 1500,
    tools: Annotated[int, Field(ge=1, le=5)] = 5,
    hold_out: Share = 0.3,
) -> Iterator[Item]:
    """Always the same rows. The held-out ones have the same wishes, for other rooms and with other words around.

    The requests are for the first so many `tools`.
    """
    held_out = list(_examples("held_out", tools))[: int(hold_out * rows)]
    return with_held_out(_examples("usual", tools), iter(held_out), rows, len(held_out))


def _examples(side: str, tools: int) -> Iterator[Example]:
    rooms, frames = _SOURCE[side]["rooms"], _SOURCE[side]["frames"]
    wishes = [
        (tool, setting, wish)
        for tool, settings in list(_SOURCE["wishes"].items())[:tools]
        for setting, phrasings in settings.items()
        for wish in phrasings
    ]
    requests = list(itertools.product(wishes, rooms, frames))
    random.Random(0).shuffle(requests)
    for (tool, setting, wish), room, frame in requests:
        request = frame.format(wish.format(room=room))
        yield Example(
            id="",
            messages=[{"role": "user", "content": request[0].upper() + request[1:]}],
            answer={"expected_state": {"rooms": {room: {tool: setting}}}},
            demonstration=[calling([{"name": tool, "arguments": {"set": setting, "room": room}}])],
            columns={"category": f"{tool} {setting}"},
        )
