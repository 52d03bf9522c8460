"""What a continued model has lost on the rows on which earlier runs tested it."""

from grpo_recipes.evaluation.figures import difference, figure, unit
from grpo_recipes.evaluation.harm import did_harm, direction, fallen_parts
from grpo_recipes.evaluation.wording import listed_losses
from grpo_recipes.store.results import EarlierResult, Evaluation, Part

_PARTS_NAMED = 6


def has_regressed(evaluation: Evaluation) -> bool:
    earlier = evaluation.get("earlier")
    return bool(earlier and (did_harm(earlier["gain"]) or fallen_parts(earlier["parts"])[0] or _more_harm(earlier)))


def regressions(evaluation: Evaluation) -> list[str]:
    """The finding, and then its details. A run that continues no other has neither."""
    earlier = evaluation.get("earlier")
    if not (earlier and earlier["before"] and earlier["gain"]):
        return []
    gain = earlier["gain"]
    clear, doubtful = fallen_parts(earlier["parts"])
    finding = "Regressed" if has_regressed(evaluation) else "Nothing clearly regressed"
    rows = f"{finding} on the {earlier['n']} test rows of earlier runs"
    named = "; ".join(filter(None, [_more_harm(earlier), _listed(clear)]))
    lines = [
        f"{rows}: {named}." if named else f"{rows}.",
        f"All of these rows went from {figure(earlier['before'])} to {figure(earlier['after'])}: "
        f"{difference(gain)} {unit(gain)}, p = {gain['p']:.2g}.",
    ]
    if doubtful:
        lines.append(f"Fell there, though perhaps by chance: {_listed(doubtful)}.")
    return lines


def _more_harm(earlier: EarlierResult) -> str | None:
    """A conversation that failed before can fail in a worse way now, which the accuracy does not show."""
    change = earlier.get("harmful_change")
    if not (change and earlier["before"] and change["value"] > 0 and direction(change) != "unclear"):
        return None
    before, after = (side["harmful_writes"]["count"] for side in (earlier["before"], earlier["after"]))
    return f"conversations with a harmful write, from {before} to {after}"


def _listed(parts: list[Part]) -> str:
    """Single tools come first, since a broader part often fell only because one of its tools did."""
    return listed_losses(sorted(parts, key=lambda part: part["by"] != "tool"), _PARTS_NAMED)
