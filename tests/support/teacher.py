"""A scripted teacher for a shop's orders. It reads only the prompts that `synthesize` sends, as a model would."""

import json
import random
import re
from collections import Counter

NAMES = ("Ana", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jo", "Kai", "Lin", "Mo", "Nia", "Oz", "Pia")
CITIES = ("Lyon", "Kobe", "Graz", "Cork", "Pune", "Bern", "Leeds", "Quito")
OPENINGS = ("Please", "Kindly go and", "Hey, could you", "I need you to", "Today we must", "When there is time,")
CHORES = ("book a flight", "refund a payment", "print an invoice", "play some jazz", "order a taxi", "water my plants")
_GOALS = {
    "find": "look up {customer}",
    "cancel": "drop {order}",
    "set_city": "ship {order} to {city}",
    "set_quantity": "make {order} hold {quantity}",
}
_THING = r"(the parcel of \w+|number \d+|my parcel|some other \w+|the \w+ that \w+ has|\w+)"
_ARGUMENT = re.compile(r'(\w+)=("[^"]*"|\d+)')


def shops(count):
    """Starting states, in the form that the orders server's `reset` takes."""
    chance = random.Random(0)
    for _ in range(count):
        columns = (chance.sample(values, 3) for values in (range(100, 999), NAMES, range(2, 60), CITIES))
        yield {
            "orders": {
                str(number): {"customer": name, "item": "pens", "quantity": quantity, "city": city, "cancelled": False}
                for number, name, quantity, city in zip(*columns, strict=True)
            }
        }


def step_of(request):
    """`call`, `result`, `message` or `next`, which is the key that the prompt asks for."""
    found = re.search(r'Reply as \{"(\w+)"', request["messages"][-1]["content"])
    return found[1] if found else "next"


def saying(key, value):
    return {"content": json.dumps({key: value})}


def teacher(**changes):
    """An honest one, but for the steps that are named. Each has a function of the honest value and the request."""
    seen = Counter()

    def answer(request):
        messages = [message["content"] for message in request["messages"][1:]]
        prompt = json.dumps(messages)
        # As when a model samples, the same prompt gets another reply the next time.
        seen[prompt] += 1
        step = step_of(request)
        write = {"call": _call, "result": _result, "message": _message, "next": _next}[step]
        value = write(messages, random.Random(f"{seen[prompt]}{prompt}"))
        return saying(step, changes[step](value, request) if step in changes else value)

    return answer


def _found(messages):
    """The orders that the results show so far."""
    results = (re.search(r"Result: .*?order (\d+): (\d+) \w+ to (\w+)", text) for text in messages)
    return [{"order": int(found[1]), "quantity": int(found[2]), "city": found[3]} for found in results if found]


def _call(messages, chance):
    shown = re.search(r"data: (.*)", messages[0])
    data = json.loads(shown[1]) if shown else {str(chance.randint(100, 999)): {"customer": chance.choice(NAMES)}}
    orders = list((data.get("orders") or data.get("list_orders") or data).items())
    found = _found(messages)
    goal = re.search(r"Write a call of (\w+)", messages[-1])
    if not goal or goal[1] == "find":
        _, order = orders[len(found) % len(orders)]
        return {"name": "find", "arguments": {"customer": order["customer"]}}
    new = found[1] if len(found) > 1 else {"city": chance.choice(("Oslo", "Lima")), "quantity": chance.randint(61, 99)}
    arguments = {"order": found[0]["order"] if found else orders[0][0]}
    arguments |= {name: new[name] for name in ("city", "quantity") if goal[1] == f"set_{name}"}
    return {"name": goal[1], "arguments": arguments}


def _result(messages, chance):
    return {"text": f"order {chance.randint(100, 999)}: {chance.randint(2, 60)} pens to {chance.choice(CITIES)}"}


def _message(messages, chance):
    (task,) = messages
    opening = chance.choice(OPENINGS)
    calls = re.findall(r"(\w+)\((.*?)\)", task)
    if not calls:
        return f"{opening} {chance.choice(CHORES)}."
    words = {"order": "my parcel", "customer": "some other person"}
    words |= {"city": "some other town", "quantity": "some other amount"}
    for name, text in _ARGUMENT.findall(calls[-1][1]):
        source = re.search(r"result of (\d)", text)
        if source:
            customer = json.loads(_ARGUMENT.findall(calls[int(source[1]) - 1][1])[0][1])
            words[name] = f"the parcel of {customer}" if name == "order" else f"the {name} that {customer} has"
        else:
            words[name] = f"number {text}" if name == "order" else json.loads(text)
    return f"{opening} {_GOALS[calls[-1][0]].format(**words)}."


def _next(messages, chance):
    for name, goal in _GOALS.items():
        asked = re.search(re.sub(r"\{\w+\}", lambda _: _THING, goal), messages[0])
        if asked:
            return _towards(name, dict(zip(re.findall(r"\{(\w+)\}", goal), asked.groups(), strict=True)), messages)
    return {"decline": "I have no tool for that."}


def _towards(name, wanted, messages):
    if any(f'"name": "{name}"' in text for text in messages):
        return {"answer": "That is done."}
    found = iter(_found(messages))
    arguments = {}
    for key, words in wanted.items():
        if words.startswith(("my ", "some other")):
            return {"ask": f"Which {key} do you mean?"}
        customer = re.fullmatch(r"the parcel of (\w+)|the \w+ that (\w+) has", words)
        order = next(found, None) if customer else {key: words.removeprefix("number ")}
        if not order:
            return {"name": "find", "arguments": {"customer": customer[1] or customer[2]}}
        arguments[key] = order[key]
    return {"name": name, "arguments": arguments}


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def calls_of(row):
    functions = [call["function"] for message in row["messages"] for call in message.get("tool_calls", ())]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]
