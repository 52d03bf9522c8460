"""Prints a made-up log of a shop's assistant, one request and its tool call to a line, in OpenAI's chat format."""

import json
import random

PRODUCTS = ["kettle", "lamp", "tent", "helmet", "blender", "pillow", "backpack", "toaster", "drill", "jacket"]
CITIES = ["Leeds", "Porto", "Graz", "Lyon", "Turin", "Ghent", "Malmo", "Cork", "Basel", "Bergen"]
# For each tool: its description, its parameters, and the ways in which customers ask for it.
TOOLS = {
    "track_order": (
        "Find out where an order is.",
        {"order": "integer"},
        ["Where is order {order}?", "Has order {order} shipped yet?", "Please track order {order}."],
    ),
    "cancel_order": (
        "Cancel an order.",
        {"order": "integer"},
        ["Cancel order {order}.", "I no longer want order {order}.", "Please cancel my order {order}."],
    ),
    "check_stock": (
        "Check whether a shop has a product.",
        {"product": "string", "city": "string"},
        ["Is the {product} in stock in {city}?", "Does the {city} shop have a {product}?"],
    ),
}


def schema(name: str) -> dict[str, object]:
    description, types, _ = TOOLS[name]
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


chance = random.Random(0)
for _ in range(400):
    name = chance.choice(list(TOOLS))
    _, types, requests = TOOLS[name]
    values = {"order": chance.randrange(100, 1000), "product": chance.choice(PRODUCTS), "city": chance.choice(CITIES)}
    call = {"name": name, "arguments": json.dumps({key: values[key] for key in types})}
    messages = [
        {"role": "user", "content": chance.choice(requests).format(**values)},
        {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": call}]},
    ]
    print(json.dumps({"messages": messages, "tools": [schema(name) for name in TOOLS]}))
