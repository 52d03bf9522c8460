"""`dataset=orders`: generated requests to change a shop's orders, for the server in tools/orders_server.py."""

import random
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from grpo_recipes.chat.forms import calling
from grpo_recipes.core.example import Example, Item
from grpo_recipes.core.messages import Message
from grpo_recipes.data.builtin import NEW_VALUES, VALUES, Share, with_held_out

# For each kind of request: its phrasings in training, and those that are held out. All are model-written.
_PHRASINGS = {
    "cancel": (
        (
            "Cancel the order of {name}.",
            "{name} does not want the {item} any more.",
            "Please cancel what {name} ordered.",
            "{name} called to cancel.",
            "Drop {name}'s order.",
            "Stop the delivery for {name}, it is no longer needed.",
        ),
        ("The order that {name} placed should be cancelled.", "{name} has a change of heart, so call the order off."),
    ),
    "city": (
        (
            "Send the order of {name} to {city}.",
            "{name} has moved to {city}.",
            "Ship {name}'s {item} to {city} instead.",
            "The new address of {name} is in {city}.",
            "Deliver to {city} what {name} ordered.",
            "{city} is where {name} wants the parcel.",
        ),
        ("{name} now lives in {city}, so redirect the parcel.", "Have the {item} for {name} go to {city}."),
    ),
    "quantity": (
        (
            "{name} now wants {quantity} {item}.",
            "Change the order of {name} to {quantity} pieces.",
            "Make it {quantity} for {name}.",
            "Set the quantity for {name} to {quantity}.",
            "We should send {name} {quantity} of them.",
            "{quantity} {item} is what {name} needs.",
        ),
        ("{name} asks for {quantity} {item} in all.", "Correct the amount that {name} ordered: it is {quantity}."),
    ),
    "same_city": (
        (
            "Send the order of {name} to the same city as that of {other}.",
            "{name} has moved in with {other}.",
            "Ship {name}'s {item} to where {other} lives.",
            "{name} is staying with {other}, so deliver there.",
            "The parcel of {name} should go to {other}'s city.",
            "Give {name} the address of {other}.",
        ),
        ("{name} now lives with {other}, so redirect the parcel.", "Have the {item} for {name} go where {other} is."),
    ),
}
_ORDERS = 3


def generate(rows: Annotated[int, Field(ge=1, le=2000)] = 1200, hold_out: Share = 0.2) -> Iterator[Item]:
    """Always the same rows. The held-out ones have other names, cities, items, numbers and phrasings."""
    return with_held_out(_examples(False), _examples(True), rows, int(hold_out * rows))


def describe_order(number: str, order: dict[str, Any]) -> str:
    return f"order {number}: {order['quantity']} {order['item']} to {order['city']}"


def _examples(new: bool) -> Iterator[Example]:
    chance = random.Random(0)
    requests: set[str] = set()
    while True:
        example = _example(chance, new)
        request = example.messages[0]["content"]
        if request not in requests:
            requests.add(request)
            yield example


def _example(chance: random.Random, new: bool) -> Example:
    words = NEW_VALUES if new else VALUES
    kind = chance.choice(list(_PHRASINGS))
    numbers = chance.sample(range(700, 1000) if new else range(100, 700), _ORDERS)
    names = chance.sample(words["contact"], _ORDERS)
    items = chance.sample(words["item"], _ORDERS)
    city, *cities = chance.sample(words["city"], _ORDERS + 1)
    quantity, *quantities = chance.sample(range(60, 100) if new else range(2, 60), _ORDERS + 1)
    orders = {
        str(number): {"customer": name, "item": item, "quantity": count, "city": place, "cancelled": False}
        for number, name, item, count, place in zip(numbers, names, items, quantities, cities, strict=True)
    }
    tool, change = {
        "cancel": ("cancel", {}),
        "city": ("set_city", {"city": city}),
        "quantity": ("set_quantity", {"quantity": quantity}),
        "same_city": ("set_city", {"city": cities[1]}),
    }[kind]
    gold: list[Message] = []
    for number, order in list(orders.items())[: 2 if kind == "same_city" else 1]:
        gold += _step("find", {"customer": order["customer"]}, describe_order(number, order))
    gold += [*_step(tool, {"order": numbers[0], **change}, "ok"), {"role": "assistant", "content": "Done."}]
    phrasing = chance.choice(_PHRASINGS[kind][new])
    request = phrasing.format(name=names[0], other=names[1], item=items[0], city=city, quantity=quantity)
    return Example(
        id="",
        messages=[{"role": "user", "content": request}],
        answer={"expected_state": {str(numbers[0]): change or {"cancelled": True}}},
        demonstration=gold,
        columns={"orders": dict(sorted(orders.items()))},
    )


def _step(name: str, arguments: dict[str, Any], result: str) -> list[Message]:
    return [calling([{"name": name, "arguments": arguments}]), {"role": "tool", "content": result}]
