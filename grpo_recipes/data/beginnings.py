"""Knows a conversation's beginning again, in whichever record of a log repeats it."""

import hashlib
import json
from collections.abc import Iterable

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.core.messages import Message


def beginnings(messages: Iterable[Message], before: bytes = b"") -> list[bytes]:
    """For each message, a key of the conversation up to it. `before` is the key of what precedes the messages.

    The system text does not count, since it often has the time. Nor do the words beside a call, which clients drop
    when they send it back.
    """
    keys = []
    key = before
    for message in messages:
        if message["role"] != "system":
            said = [message["role"], calls_in(message) or message["content"].strip()]
            key = hashlib.sha256(key + json.dumps(said, sort_keys=True).encode()).digest()
        keys.append(key)
    return keys
