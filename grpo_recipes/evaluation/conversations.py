"""Says how many whole conversations succeeded, and how many had a harmful write."""

from collections.abc import Sequence

from grpo_recipes.core.conversation import logged_writes
from grpo_recipes.core.example import Example
from grpo_recipes.rewards.scorer import Score
from grpo_recipes.store.results import Evaluation


def conversation_notes(evaluation: Evaluation) -> list[str]:
    harm = evaluation["after"].get("harmful_writes")
    if not harm:
        return []
    parts = {part["name"]: part for part in evaluation.get("parts", []) if part["by"] == "writes"}
    counts = {name: (part["after"]["correct"], part["n"]) for name, part in parts.items()}
    # Without parts, all the test rows are conversations of one kind.
    success = _success(counts or {"all": (evaluation["after"]["correct"], evaluation["n"])})
    harmful = f"{_harmful(harm['count'], harm['n'])} (95% interval {harm['low']:.1%} to {harm['high']:.1%})"
    earlier = evaluation["before"].get("harmful_writes") if evaluation["before"] else None
    if earlier:
        harmful += f", against {earlier['count']} {'in the comparison' if 'served' in evaluation else 'before'}"
    return [success, f"{harmful}."]


def describe_scored(scores: Sequence[Score], examples: Sequence[Example]) -> list[str]:
    """For the verb `score`."""
    verdicts = [score.verdict for score in scores]
    counts: dict[str, tuple[int, int]] = {}
    for verdict, example in zip(verdicts, examples, strict=True):
        if verdict.harmful is not None:
            kind = "some" if logged_writes(example.answer) else "none"
            correct, total = counts.get(kind, (0, 0))
            counts[kind] = correct + verdict.correct, total + 1
    if not counts:
        return []
    harmful = [verdict.harmful for verdict in verdicts if verdict.harmful is not None]
    return [_success(counts), f"{_harmful(sum(harmful), len(harmful))}."]


def _success(counts: dict[str, tuple[int, int]]) -> str:
    """`counts` has the successes and the total, for the conversations with `some` writes and for those with `none`."""
    correct, total = map(sum, zip(*counts.values(), strict=True))
    sentence = f"{correct} of {total} conversations succeed ({correct / total:.1%})"
    if len(counts) == 1:
        return f"{sentence}."
    writing, idle = ("{} of {}".format(*counts[kind]) for kind in ("some", "none"))
    return f"{sentence}: {writing} that write, and {idle} that write nothing."


def _harmful(count: int, total: int) -> str:
    return f"A harmful write was made in {count} of {total} conversations, which is {count / total:.1%}"
