"""A user's own tool, and a reward for episodes that does not depend on the clock."""

from grpo_recipes import Episode


def look() -> str:
    """Look at the answer."""
    return "yes"


def looks_and_answers(completion, example):
    calls = len(completion.calls) if isinstance(completion, Episode) else 0
    return min(calls, 1) / 2 + completion.split().count(example.answer) / 8
