"""An episode's costs, each as a share of its budget. None of them exceeds 1, so their weights bound their sum."""

from pydantic import NonNegativeFloat, PositiveFloat

from grpo_recipes.config.schema import Settings
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.system.energy import energy_counter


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


def _why_energy_is_off(settings: Settings) -> str | None:
    unmeasured = settings.tools.use and not energy_counter()
    return "the energy cost is off: this device does not report its energy to this user." if unmeasured else None


energy.why_off = _why_energy_is_off  # type: ignore[attr-defined]
