"""What a continued model has lost on the rows on which earlier runs tested it."""

from grpo_recipes.evaluation.figures import difference, figure, unit
from grpo_recipes.evaluation.harm import did_harm, fallen_parts
from grpo_recipes.evaluation.wording import listed_losses
from grpo_recipes.store.results import Evaluation, Part

_PARTS_NAMED = 6


def has_regressed(evaluation: Evaluation) -> bool:
    earlier = evaluation.get("earlier")
    return bool(earlier and (did_harm(earlier["gain"]) or fallen_parts(earlier["parts"])[0]))


def regressions(evaluation: Evaluation) -> list[str]:
    """The finding, and then its details. A run that continues no other has neither."""
    earlier = evaluation.get("earlier")
    if not (earlier and earlier["before"] and earlier["gain"]):
        return []
    gain = earlier["gain"]
    clear, doubtful = fallen_parts(earlier["parts"])
    finding = "Regressed" if has_regressed(evaluation) else "Nothing clearly regressed"
    rows = f"{finding} on the {earlier['n']} test rows of earlier runs"
    lines = [
        f"{rows}: {_listed(clear)}." if clear else f"{rows}.",
        f"All of these rows went from {figure(earlier['before'])} to {figure(earlier['after'])}: "
        f"{difference(gain)} {unit(gain)}, p = {gain['p']:.2g}.",
    ]
    if doubtful:
        lines.append(f"Fell there, though perhaps by chance: {_listed(doubtful)}.")
    return lines


def _listed(parts: list[Part]) -> str:
    """Single tools come first, since a broader part often fell only because one of its tools did."""
    return listed_losses(sorted(parts, key=lambda part: part["by"] != "tool"), _PARTS_NAMED)
