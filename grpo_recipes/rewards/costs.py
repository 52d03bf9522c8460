"""An episode's costs, each as a share of its budget. None of them exceeds 1, so their weights bound their sum."""

from pydantic import NonNegativeFloat, PositiveFloat

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example


def price(completion: str, example: Example, budget: PositiveFloat, per_token: NonNegativeFloat) -> float | None:
    if not isinstance(completion, Episode):
        return None
    return min((sum(call.price for call in completion.calls) + per_token * completion.tokens) / budget, 1)


def latency(completion: str, example: Example, budget: PositiveFloat) -> float | None:
    return min(completion.seconds / budget, 1) if isinstance(completion, Episode) else None


def energy(completion: str, example: Example, budget: PositiveFloat) -> float | None:
    if not isinstance(completion, Episode) or completion.joules is None:
        return None
    return min(completion.joules / budget, 1)
