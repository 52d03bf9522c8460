"""What the verb prints when it ends."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from grpo_recipes.run.run import Run
from grpo_recipes.synthesis.checks import Check
from grpo_recipes.synthesis.progress import Attempt

_ADVICE = {
    Check.WHOLE_REPLY: "If the teacher thinks before it answers, raise teacher.max_tokens or switch its thinking off.",
    Check.RUNS: "Check that the tools work, and that the starting states hold the records that they need.",
    Check.JUDGED: "Check the reward with the verb `score`, or lower min_reward.",
}
_USUAL_ADVICE = "Check that teacher.model is a chat model, or choose a stronger one."
_ONLY_FOR_WRITING = ("teacher.", "dataset=", "dataset.")
_ABOUT_COLUMNS = tuple(f"dataset.{name}" for name in ("columns", "ignore_columns", "task", "instruction", "fields"))


def removals(attempts: Sequence[Attempt]) -> Iterator[str]:
    """For each check that removed any, the count and the last case."""
    removed = [pair for attempt in attempts for pair in attempt.removed]
    counts = Counter(name for name, _ in removed)
    last = dict(removed)
    kept = sum(len(attempt.rows) for attempt in attempts)
    yield f"Of {kept + len(removed)} candidates, the checks removed {len(removed)}."
    for check in Check:
        if counts[check.name]:
            yield f"{counts[check.name]:6}  {check.value}"
            yield f"        such as: {last[check.name]}"


def advice(attempts: Sequence[Attempt]) -> str:
    counts = Counter(name for attempt in attempts for name, _ in attempt.removed)
    check = Check[max(counts, key=counts.__getitem__)]
    return f"Most often, {check.value}. {_ADVICE.get(check, _USUAL_ADVICE)}"


def coverage(attempts: Sequence[Attempt], groups: Sequence[str], group_of: Callable[[Attempt], str]) -> Iterator[str]:
    counts = Counter(group_of(attempt) for attempt in attempts for _ in attempt.rows)
    yield "Rows that passed: " + ", ".join(f"{counts[group]} {group}" for group in groups)
    lacking = [group for group in groups if not counts[group]]
    if counts and lacking:
        yield f"warning: no row teaches {', '.join(lacking)}. Raise rows, or try a stronger teacher."


def training_command(run: Run, out: str, has_own_columns: bool) -> str:
    same = []
    for text in run.origin.overrides:
        key = text.lstrip("+")
        if not key.startswith(_ONLY_FOR_WRITING) or (has_own_columns and key.startswith(_ABOUT_COLUMNS)):
            same.append(text)
    words = ["grpo-recipes", "dataset=file", f"dataset.path={out}", *same]
    if run.origin.config_dir:
        words.append(f"--config-dir={run.origin.config_dir}")
    if run.origin.config_name != "config":
        words.append(f"--config-name={run.origin.config_name}")
    if not any(text.startswith("method=") for text in same):
        words.append("method=sft_grpo")
    return shlex.join(words)
