"""Whether a gain is clear, and whether a run or one of its stages made the model worse."""

import itertools
from collections.abc import Sequence
from typing import Literal

from grpo_recipes.evaluation.statistics import holm
from grpo_recipes.store.results import Evaluation, Gain, Part, PromptedResult, StageResult, value_of

Direction = Literal["better", "worse", "unclear"]
_LARGE_LOSS = -0.5


def direction(gain: Gain) -> Direction:
    if gain["p"] >= 0.05 or gain["low"] <= 0 <= gain["high"]:
        return "unclear"
    return "better" if gain["value"] > 0 else "worse"


def did_harm(gain: Gain | None) -> bool:
    """A few rows prove nothing, but a model that fails at half of them or more where it was right is not trusted."""
    if not gain:
        return False
    return direction(gain) == "worse" or (gain["value"] <= _LARGE_LOSS and not gain.get("of_reward"))


def tested_parts(parts: Sequence[Part]) -> list[tuple[Part, Gain, float]]:
    """Each with its gain and its p after Holm's correction, since among many parts some change by chance.

    It is made within each kind of part, so that hundreds of tools cannot hide a loss among the rows with no call.
    """
    gains = [(part, part["gain"]) for part in parts if part["gain"]]
    kinds = {part["by"] for part, _ in gains}
    adjusted = {by: iter(holm([gain["p"] for part, gain in gains if part["by"] == by])) for by in kinds}
    return [(part, gain, next(adjusted[part["by"]])) for part, gain in gains]


def fallen_parts(parts: Sequence[Part]) -> tuple[list[Part], list[Part]]:
    """Those that clearly fell, and those that may have by chance. The largest loss of rows comes first."""
    by_loss = sorted(tested_parts(parts), key=lambda each: each[1]["value"] * each[0]["n"])
    fallen = [(part, p) for part, gain, p in by_loss if gain["value"] < 0]
    return [part for part, p in fallen if p < 0.05], [part for part, p in fallen if p >= 0.05]


def harmful_stages(evaluation: Evaluation) -> list[tuple[StageResult, StageResult]]:
    """Each with the entry before it. Where there is only one stage, the run's own gain says it."""
    stages = evaluation.get("stages", [])
    pairs = itertools.pairwise(stages) if len(stages) > 2 else ()
    return [(earlier, stage) for earlier, stage in pairs if did_harm(stage.get("gain"))]


def is_worse(evaluation: Evaluation) -> bool:
    """Whether the run's model is worse than the one that it began with, or than that of an earlier stage."""
    if did_harm(evaluation["gain"]):
        return True
    names = [stage["name"] for stage in evaluation.get("stages", [])]
    for earlier, stage in harmful_stages(evaluation):
        kept = evaluation.get("best_stage", names[-1])
        is_mended = stage["name"] != kept and evaluation["after"]["high"] >= value_of(earlier)
        if names.index(stage["name"]) <= names.index(kept) and not is_mended:
            return True
    return False


def prompting_if_better(evaluation: Evaluation) -> PromptedResult | None:
    """The verdict is against the better of the untrained model and the prompted one."""
    prompted, before = evaluation.get("prompted"), evaluation["before"]
    return prompted if prompted and before and value_of(prompted) > value_of(before) else None


def tone(evaluation: Evaluation) -> Direction:
    """That of the conclusion."""
    if did_harm(evaluation["gain"]) or harmful_stages(evaluation):
        return "worse"
    prompted = prompting_if_better(evaluation)
    if prompted:
        return direction(prompted["gain"])
    return direction(evaluation["gain"]) if evaluation["gain"] else "unclear"
