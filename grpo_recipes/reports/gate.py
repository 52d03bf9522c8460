"""`eval.min_accuracy` and `eval.no_worse`. The gate is judged from the run folder, so alike for every backend."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from grpo_recipes.evaluation.figures import accuracy, difference, unit
from grpo_recipes.evaluation.harm import is_worse
from grpo_recipes.evaluation.regressions import has_regressed, regressions
from grpo_recipes.evaluation.wording import conclusion
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import DamagedFile
from grpo_recipes.store.folder import Gate, Result, RunFolder
from grpo_recipes.store.results import Evaluation, SplitResult
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

# Even if every one of five conversations gets worse, p is 0.0625.
_FEWEST_CONVERSATIONS = 6
_MOST_UNSCORED = 0.05
# Whether one condition is met, and why.
Check = tuple[bool, str]


def result_of(folder: RunFolder) -> Result:
    """How the run stands, with its gate if it has one."""
    result = folder.result()
    with suppress(DamagedFile):  # update_report names a damaged config.
        run = Run.from_folder(folder)
        return replace(result, gate=judge_gate(run, result, folder.read_state()["data"]["rows"]))
    return result


def judge_gate(run: Run, result: Result, rows: dict[str, int]) -> Gate | None:
    """`rows` has the size of each split. What cannot be judged is missed."""
    least = run.eval.min_accuracy
    if least is None and not run.eval.no_worse:
        return None
    if result.status in ("submitted", "running"):
        return Gate(None, ["The run has not ended. Once it has, `status` exits with 4 if it misses the gate."])
    if result.status != "finished":
        return Gate(False, ["It cannot be judged, because the run did not finish."])
    if not result.evaluation:
        return Gate(False, ["It cannot be judged, because the run has no eval.json that can be read."])
    checks = []
    if least is not None:
        is_met, reason = _min_accuracy(result.evaluation, rows["test"], least)
        checks.append((is_met, f"eval.min_accuracy={least:g} {reason}"))
    if run.eval.no_worse:
        is_met, reason = _no_worse(result.evaluation, rows)
        checks.append((is_met, f"eval.no_worse {reason}"))
    return Gate(all(is_met for is_met, _ in checks), [reason for _, reason in checks])


def sweep_gate(results: Sequence[Result], is_complete: bool) -> Gate | None:
    """The winner must pass, with all its seeds. To take any point that passes would be to choose on the test rows."""
    gates = {result.folder: result.gate for result in results if result.gate}
    if not gates:
        return None
    if not is_complete or any(gate.passed is None for gate in gates.values()):
        return Gate(None, ["The sweep has not ended."])
    comparison = Comparison([RunFolder(result.folder) for result in results])
    reasons = ["The sweep has no winner, so every point must pass."]
    if comparison.best and comparison.chosen_on_validation:
        reasons = ["The sweep's winner decides."]
        winners = {record.folder.path for record in comparison.best.records}
        gates = {path: gate for path, gate in gates.items() if path in winners}
    reasons += [f"{path.name}: {reason}" for path, gate in gates.items() for reason in gate.reasons]
    return Gate(all(gate.passed for gate in gates.values()), reasons)


def describe_gate(gate: Gate) -> str:
    verdict = {True: "passed", False: "missed", None: "not judged yet"}[gate.passed]
    return "\n".join([f"Gate: {verdict}", *(f"  {redact(visible(reason))}" for reason in gate.reasons)])


def _min_accuracy(evaluation: Evaluation, tested: int, least: float) -> Check:
    after = evaluation["after"]
    if "accuracy" not in after:
        return False, "cannot be judged: the run measures a mean reward, and no accuracy."
    found = f"the accuracy is {accuracy(after)}, with {after['correct']} of {evaluation['n']} rows correct"
    if after["correct"] / evaluation["n"] < least:
        return False, f"is missed: {found}."
    if after["correct"] / tested < least:
        return False, f"cannot be judged: {found}, but it depends on {tested - evaluation['n']} rows without a verdict."
    return True, f"is met: {found}."


def _no_worse(evaluation: Evaluation, rows: dict[str, int]) -> Check:
    if has_regressed(evaluation):
        return False, f"is missed. {regressions(evaluation)[0]}"
    if is_worse(evaluation):
        return False, f"is missed. {conclusion(evaluation)}"
    checks = [_shows_no_loss(evaluation, rows["test"], "test rows")]
    if rows.get("earlier"):
        checks.append(_shows_no_loss(evaluation.get("earlier"), rows["earlier"], "test rows of earlier runs"))
    doubts = [text for is_met, text in checks if not is_met]
    if doubts:
        return False, f"cannot be judged: {'; '.join(doubts)}."
    return True, f"is met, since no loss is clear: {'; '.join(text for _, text in checks)}."


def _shows_no_loss(figures: SplitResult | None, rows: int, name: str) -> Check:
    """For figures in which no loss is clear, whether one could have been."""
    scored = figures["n"] if figures else 0
    if not figures or rows - scored > _MOST_UNSCORED * rows:
        return False, f"{rows - scored} of the {rows} {name} have no verdict"
    gain = figures["gain"]
    if not gain:
        return False, "there is no model to compare with (eval.baseline)"
    change = f"{difference(gain)} {unit(gain)} on {scored} {name}"
    if gain["value"] < 0 and figures.get("conversations", scored) < _FEWEST_CONVERSATIONS:
        return False, f"{change}, which are too few for any loss to be clear"
    return True, change
