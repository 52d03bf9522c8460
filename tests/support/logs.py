"""The pieces of a generated support log, in OpenAI's form."""

_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"name": "cancel_order", "description": "Cancel an order.", "parameters": _ORDER}]


def chat(*messages, **columns):
    return {"messages": list(messages), "tools": TOOLS, **columns}


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(*orders):
    made = [{"id": f"c{order}", "name": "cancel_order", "arguments": {"order": order}} for order in orders]
    return {"role": "assistant", "content": None, "tool_calls": made}


def result(text, call_id=None):
    return {"role": "tool", "content": text, "tool_call_id": call_id}
