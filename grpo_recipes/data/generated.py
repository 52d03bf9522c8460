"""`dataset=generated`: small tasks that need no download. Their words and phrasings are model-written."""

import json
import random
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from grpo_recipes.core.example import Example
from grpo_recipes.data.builtin import VALUES, json_type
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.splits import first_request
from grpo_recipes.data.task_reader import TaskReader
from grpo_recipes.data.tasks import extraction, schema, text

_ORDERS = (
    "{name} from {city} ordered {quantity} {item}.",
    "Please send {quantity} {item} to {name} in {city}.",
    "In {city}, {name} is waiting for {item}, {quantity} of them.",
    "We sold {quantity} {item} to {name}, who lives in {city}.",
    "{city} branch: {name} picked up {quantity} {item} today.",
)
_ORDER = {"name": VALUES["contact"], "city": VALUES["city"], "item": VALUES["item"], "quantity": range(2, 60)}
_BOOKING = {"name": VALUES["contact"], **{name: VALUES[name] for name in ("city", "dish", "day")}}
_BOOKING |= {"age": range(18, 90), "guests": range(2, 12), "room": range(100, 400)}


def _extraction(chance: random.Random) -> Cells:
    chosen = {name: chance.choice(values) for name, values in _ORDER.items()}
    return {"text": chance.choice(_ORDERS).format(**chosen), "fields": chosen}


def _schema(chance: random.Random) -> Cells:
    values = {name: chance.choice(_BOOKING[name]) for name in chance.sample(list(_BOOKING), 3)}
    properties = {name: {"type": json_type(_BOOKING[name])} for name in values}
    booking = {"type": "object", "properties": properties, "required": list(values), "additionalProperties": False}
    facts = ", ".join(f"the {name} is {value}" for name, value in values.items())
    return {"prompt": f"Record this booking: {facts}.", "schema": booking, "example": json.dumps(values)}


def _calculation(chance: random.Random) -> Cells:
    first, second = chance.randint(1200, 9800), chance.randint(120, 980)
    phrasing, answer = chance.choice(
        [
            ("What is {} * {}?", first * second),
            ("Multiply {} by {}.", first * second),
            ("A shop has {} boxes with {} nails each. How many nails is that?", first * second),
            ("A farm has {} trees with {} apples on each. How many apples are there?", first * second),
            ("A town has {} people, and {} move away. How many are left?", first - second),
            ("I had {} dollars and earned {} more. How much do I have?", first + second),
            ("What is the remainder of {} % {}?", first % second),
        ]
    )
    return {"question": phrasing.format(first, second), "answer": answer}


_ROWS = {"extraction": (extraction, _extraction), "schema": (schema, _schema), "calculation": (text, _calculation)}


def generate(
    task: Literal["extraction", "schema", "calculation"], rows: Annotated[int, Field(ge=1, le=100_000)] = 1000
) -> Iterator[Example]:
    """Always the same rows, each with a request of its own."""
    (module, make_row), chance, requests = _ROWS[task], random.Random(0), set[str]()
    while len(requests) < rows:
        example = TaskReader().example(module, str(len(requests)), make_row(chance))
        if first_request(example) not in requests:
            requests.add(first_request(example))
            yield example
