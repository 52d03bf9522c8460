"""Logged conversations with the tools of toy_desk.py, written as lists of turns."""

import json

DESK = "tools.use.desk._target_=toy_desk.Desk"


def _tool(name, **types):
    properties = {key: {"type": kind} for key, kind in {"order": "integer", **types}.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": f"To {name}.", "parameters": parameters}}


TOOLS = [*map(_tool, ("look", "cancel", "refund", "mail")), _tool("ticket", summary="string")]
TOOLS.append(_tool("set_status", status="string"))


def user(text):
    return [{"role": "user", "content": text}]


def says(text="Done.", **marks):
    return [{"role": "assistant", "content": text, **marks}]


def calls(name, result="done", marks=None, **arguments):
    made = {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    turn = {"role": "assistant", "content": None, "tool_calls": [made], **(marks or {})}
    return [turn] if result is None else [turn, {"role": "tool", "tool_call_id": "c", "content": result}]


def logged(row_id, *turns, **columns):
    return {"id": row_id, "messages": [message for turn in turns for message in turn], "tools": TOOLS, **columns}


def cancelling(order):
    """The agent looks the order up, asks, and cancels it once the user has agreed."""
    asking = user(f"Cancel order {order}."), calls("look", "open", order=order), says("Are you sure?")
    return logged(f"cancel{order}", *asking, user("Yes."), calls("cancel", order=order), says())


def asking(order):
    return logged(f"ask{order}", user(f"Where is order {order}?"), calls("look", "open", order=order), says("Open."))
