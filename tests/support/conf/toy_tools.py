"""Tools of a user's own, for a tiny model that has a whole call among its words."""

import os
import time

from grpo_recipes import Episode

CALL = '<tool_call>{"name":"look","arguments":{}}</tool_call>'


def look(pause: float = 0) -> str:
    """Look at the answer."""
    time.sleep(pause)
    # With this, the second rank's results leave no room, so its episodes end early.
    return "no " * 100 if os.environ.get("TOY_UNEVEN") and os.environ["RANK"] == "1" else "yes"


def looks_first(completion, example):
    """1 for an episode that opens with the call alone."""
    if not isinstance(completion, Episode) or not completion.calls:
        return 0
    return 1 / len(completion.messages[0]["content"].split())


def looked_and_answered(completion, example):
    return completion == example.answer and looks_first(completion, example) == 1


class Counter:
    closed = 0

    def __init__(self, seen: list[int]):
        self.seen = seen

    def reset(self, example):
        self.start = int(example.id)

    def add(self, amount: int) -> int:
        """Add to the total."""
        self.seen.append(amount)
        return self.start + sum(self.seen)

    async def wait(self) -> str:
        """Take far too long."""
        time.sleep(30)

    def leave(self) -> None:
        """End the process."""
        raise SystemExit

    def close(self):
        Counter.closed += 1


def undocumented(text: str):
    pass


def untyped(text):
    """Has no annotation."""
