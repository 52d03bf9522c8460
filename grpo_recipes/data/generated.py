"""`dataset=generated`: small tasks that need no download. Their words and phrasings are model-written."""

import json
import operator
import random
from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from grpo_recipes.core.example import Example, Item
from grpo_recipes.data.builtin import NEW_VALUES, VALUES, Share, json_type, with_held_out
from grpo_recipes.data.families import first_request
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.task_reader import TaskReader
from grpo_recipes.data.tasks import extraction, schema, text

_MOST_NEW = 30_000
_ORDERS = (
    "{name} from {city} ordered {quantity} {item}.",
    "Please send {quantity} {item} to {name} in {city}.",
    "In {city}, {name} is waiting for {item}, {quantity} of them.",
    "We sold {quantity} {item} to {name}, who lives in {city}.",
    "{city} branch: {name} picked up {quantity} {item} today.",
)
_NEW_ORDERS = (
    "An order came in from {city}: {name} wants {quantity} {item}.",
    "{quantity} {item} were delivered in {city}, and {name} signed for them.",
)
_SUMS = (
    ("What is {} * {}?", operator.mul),
    ("Multiply {} by {}.", operator.mul),
    ("A shop has {} boxes with {} nails each. How many nails is that?", operator.mul),
    ("A farm has {} trees with {} apples on each. How many apples are there?", operator.mul),
    ("A town has {} people, and {} move away. How many are left?", operator.sub),
    ("I had {} dollars and earned {} more. How much do I have?", operator.add),
    ("What is the remainder of {} % {}?", operator.mod),
)
_SIGNS = {operator.mul: "*", operator.sub: "-", operator.add: "+", operator.mod: "%"}
_NEW_SUMS = (
    ("Work out {} times {}.", operator.mul),
    ("A hall has {} rows with {} seats in each. How many seats does it have?", operator.mul),
    ("A tank holds {} litres, and {} leak out. How many litres remain?", operator.sub),
    ("A club had {} members, and {} more joined. How many are there now?", operator.add),
    ("Compute {} % {}.", operator.mod),
)


def _extraction(chance: random.Random, new: bool) -> Cells:
    words = NEW_VALUES if new else VALUES
    order = {"name": words["contact"], "city": words["city"], "item": words["item"]}
    order["quantity"] = range(60, 100) if new else range(2, 60)
    chosen = {name: chance.choice(values) for name, values in order.items()}
    return {"text": chance.choice(_NEW_ORDERS if new else _ORDERS).format(**chosen), "fields": chosen}


def _schema(chance: random.Random, new: bool) -> Cells:
    words = NEW_VALUES if new else VALUES
    fields = {"name": words["contact"], **{name: words[name] for name in ("city", "dish", "day")}}
    fields["age"] = range(90, 100) if new else range(18, 90)
    fields["guests"] = range(12, 18) if new else range(2, 12)
    fields["room"] = range(400, 700) if new else range(100, 400)
    values = {name: chance.choice(fields[name]) for name in chance.sample(list(fields), 3)}
    properties = {name: {"type": json_type(fields[name])} for name in values}
    booking = {"type": "object", "properties": properties, "required": list(values), "additionalProperties": False}
    request = "Note down a booking with {}." if new else "Record this booking: {}."
    fact = "{1} as the {0}" if new else "the {} is {}"
    facts = ", ".join(fact.format(name, value) for name, value in values.items())
    return {"prompt": request.format(facts), "schema": booking, "example": json.dumps(values)}


def _calculation(chance: random.Random, new: bool) -> Cells:
    first = chance.randint(1000, 1199) if new else chance.randint(1200, 9800)
    second = chance.randint(20, 119) if new else chance.randint(120, 980)
    phrasing, operation = chance.choice(_NEW_SUMS if new else _SUMS)
    result = operation(first, second)
    call = {"name": "calculator", "arguments": {"expression": f"{first} {_SIGNS[operation]} {second}"}}
    episode = [
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": str(result)},
        {"role": "assistant", "content": f"Answer: {result}"},
    ]
    return {"question": phrasing.format(first, second), "answer": result, "demonstration": episode}


_ROWS = {
    "extraction": (extraction, _extraction),
    "schema": (schema, _schema),
    "calculation": (text, _calculation),
}


def generate(
    task: Literal["extraction", "schema", "calculation"],
    rows: Annotated[int, Field(ge=1, le=100_000)] = 1000,
    hold_out: Share = 0,
) -> Iterator[Item]:
    """Always the same rows, each with a request of its own."""
    return with_held_out(_examples(task, False), _examples(task, True), rows, min(int(hold_out * rows), _MOST_NEW))


def _examples(task: str, new: bool) -> Iterator[Example]:
    module, make_row = _ROWS[task]
    chance = random.Random(0)
    requests: set[str] = set()
    while True:
        example = TaskReader().example(module, "", make_row(chance, new))
        request = first_request(example)
        if request not in requests:
            requests.add(request)
            yield example
