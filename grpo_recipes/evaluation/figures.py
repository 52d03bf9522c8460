"""An evaluation's numbers as text: accuracy in per cent and points, and a mean reward on its own scale."""

from grpo_recipes.store.results import Accuracy, Gain, Interval, Part, value_of


def measure(side: Interval) -> str:
    return "mean reward" if "mean_reward" in side else "accuracy"


def figure(side: Interval, value: float | None = None) -> str:
    """The side's own value, or another on its scale."""
    return format(value_of(side) if value is None else value, ".3f" if "mean_reward" in side else ".1%")


def span(side: Interval) -> str:
    return f"{figure(side, side['low'])} to {figure(side, side['high'])}"


def accuracy(side: Interval) -> str:
    return f"{figure(side)} ({span(side)})"


def count(side: Accuracy, part: Part) -> str:
    return figure(side) if "mean_reward" in side else f"{round(side['accuracy'] * part['n'])} of {part['n']}"


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def unit(gain: Gain) -> str:
    return "in mean reward" if gain.get("of_reward") else "points"


def changes(gain: Gain) -> dict[str, int]:
    """The rows that got better and those that got worse, by what to call them."""
    names = ("higher", "lower") if gain.get("of_reward") else ("fixed", "broken")
    return dict(zip(names, (gain["fixed"], gain["broken"]), strict=True))


def difference(gain: Gain) -> str:
    return f"{signed(gain, gain['value'])} ({signed(gain, gain['low'])} to {signed(gain, gain['high'])})"


def signed(gain: Gain, value: float) -> str:
    return f"{value:+.3f}" if gain.get("of_reward") else points(value)
