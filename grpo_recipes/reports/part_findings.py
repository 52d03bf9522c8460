"""Finds the parts that explain why GRPO gained little: those that were traded away, and those that it never reached."""

from collections.abc import Sequence

from grpo_recipes.evaluation.wording import clear_changes, part_name
from grpo_recipes.reports.part_history import Count, total
from grpo_recipes.reports.record import Record
from grpo_recipes.store.results import Part

_NAMED = 3
# A part is not called dead after fewer groups or test rows.
_FEWEST_TRIES = 6
# Among many small parts some are always wrong, and that is not why a run gained nothing.
_SHARE_THAT_MATTERS = 0.1
_OTHERS_ARE_LEARNABLE = 0.4


def traded_parts(record: Record) -> tuple[str, str] | None:
    """The test rows' parts that clearly rose, and those of the same kind that clearly fell."""
    if not (record.evaluation and _is_only_grpo(record)):
        return None
    changes = clear_changes(record.evaluation)
    for kind in dict.fromkeys(part["by"] for part, _ in changes):
        rose = [part_name(part) for part, gain in changes if part["by"] == kind and gain["value"] > 0]
        fell = [part_name(part) for part, gain in changes if part["by"] == kind and gain["value"] < 0]
        if rose and fell:
            return _listed(rose), _listed(fell)
    return None


def dead_parts(record: Record) -> str | None:
    """The parts that end almost never right, while the others often are. Older runs only have the test rows to tell."""
    if record.part_histories:
        counts = {history.name: history.last_third for history in record.part_histories}
        return _dead_among(counts, _FEWEST_TRIES * record.run.group_size)
    if not (record.evaluation and _is_only_grpo(record)) or record.by_reward:
        return None
    tools = [part for part in record.evaluation.get("parts", []) if part["by"] == "tool"]
    return _dead_among({part_name(part): _count(part) for part in tools}, _FEWEST_TRIES)


def _dead_among(counts: dict[str, Count], fewest: int) -> str | None:
    dead = {name: count for name, count in counts.items() if count.sampled >= fewest and count.is_almost_never_right}
    others = [count for name, count in counts.items() if name not in dead]
    if not (dead and others) or total(others).share < _OTHERS_ARE_LEARNABLE:
        return None
    if total(list(dead.values())).sampled < _SHARE_THAT_MATTERS * total(list(counts.values())).sampled:
        return None
    return _listed([f"{name} ({count})" for name, count in dead.items()])


def _count(part: Part) -> Count:
    return Count(part["after"]["accuracy"] * part["n"], part["n"])


def _is_only_grpo(record: Record) -> bool:
    """The test rows' parts compare the run's start with its end, and so say nothing about one stage of several."""
    return list(record.run.method.stages) == ["grpo"]


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED:
        return f"{', '.join(names[:_NAMED])} and {len(names) - _NAMED} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
