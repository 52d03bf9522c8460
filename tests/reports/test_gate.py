"""What regressed, and whether the gate is passed, from scripted verdicts."""

import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from grpo_recipes import Example, Result
from grpo_recipes.evaluation.regressions import has_regressed, regressions
from grpo_recipes.evaluation.results import earlier_result
from grpo_recipes.evaluation.statistics import accuracy_interval, paired_gain
from grpo_recipes.reports.gate import judge_gate


def figures(fixed=0, broken=0, right=0, wrong=0, turns=1):
    pairs = [(0, 1)] * fixed + [(1, 0)] * broken + [(1, 1)] * right + [(0, 0)] * wrong
    before, after = zip(*pairs, strict=True)
    units = [number // turns for number in range(len(pairs))]
    sides = {"before": before, "after": after}
    found = {name: accuracy_interval(side, units) | {"correct": sum(side)} for name, side in sides.items()}
    return found | {"n": len(pairs), "conversations": len(set(units)), "gain": paired_gain(before, after, units)}


def with_earlier(**tools):
    """The model gains on its new rows. Each tool has its counts on the earlier ones."""
    totals = {kind: sum(counts.get(kind, 0) for counts in tools.values()) for kind in ("fixed", "broken", "right")}
    parts = [figures(**counts) | {"by": "tool", "name": name} for name, counts in tools.items()]
    return figures(fixed=20, right=20) | {"earlier": figures(**totals) | {"parts": parts}}


def judged(evaluation, least=None, no_worse=False, status="finished", **rows):
    run = SimpleNamespace(eval=SimpleNamespace(min_accuracy=least, no_worse=no_worse))
    if evaluation:
        rows = {"test": evaluation["n"], "earlier": evaluation.get("earlier", {}).get("n", 0)} | rows
    result = Result(status, None, Path("run"), evaluation)
    gate = judge_gate(run, result, rows)
    return replace(result, gate=gate).exit_status, gate and " ".join(gate.reasons)


@pytest.mark.parametrize(
    ("evaluation", "gate", "status", "said"),
    [
        (figures(broken=89, right=11), {"no_worse": True}, 4, "The model got worse: -89.0 points"),
        (figures(fixed=3, broken=5, right=92), {"no_worse": True}, 0, "no loss is clear: -2.0 (-8."),
        (figures(right=3), {"no_worse": True}, 0, "is met"),
        (figures(broken=1, right=4), {"no_worse": True}, 4, "too few for any loss to be clear"),
        (figures(broken=10, right=30, turns=10), {"no_worse": True}, 4, "too few for any loss to be clear"),
        (figures(right=50), {"no_worse": True, "test": 60}, 4, "10 of the 60 test rows have no verdict"),
        (figures(right=50) | {"gain": None}, {"no_worse": True}, 4, "no model to compare with"),
        (figures(right=50), {"no_worse": True, "earlier": 9}, 4, "9 of the 9 test rows of earlier runs have no"),
        (figures(right=63, wrong=7), {"least": 0.9}, 0, "63 of 70"),
        (figures(right=89, wrong=11), {"least": 0.9}, 4, "eval.min_accuracy=0.9 is missed"),
        (figures(wrong=10), {"least": 0}, 0, "is met"),
        (figures(right=80), {"least": 0.9, "test": 100}, 4, "depends on 20 rows without a verdict"),
        (figures(right=95), {"least": 0.9, "test": 100}, 0, "is met"),
        (figures(broken=8, right=92), {"least": 0.9, "no_worse": True}, 4, "0.9 is met"),
        (figures(right=9) | {"after": {"mean_reward": 3}}, {"least": 0.5}, 4, "measures a mean reward"),
        (None, {"least": 0.5}, 4, "no eval.json"),
        (figures(right=9), {"least": 0.5, "status": "stopped"}, 3, "did not finish"),
        (None, {"least": 0.5, "status": "failed"}, 1, "did not finish"),
        (None, {"least": 0.5, "status": "running"}, 0, "has not ended"),
    ],
)
def test_the_gate(evaluation, gate, status, said):
    actual, reasons = judged(evaluation, **gate)
    assert (actual, said in reasons) == (status, True), reasons


def test_without_a_gate_a_worse_model_still_exits_with_0():
    assert judged(figures(broken=89, right=11)) == (0, None)


def test_a_tool_that_regressed_is_named_though_the_total_rose():
    evaluation = with_earlier(refund={"broken": 9, "right": 1}, cancel={"fixed": 30}, track={"broken": 1, "right": 9})
    assert regressions(evaluation) == [
        "Regressed on the 50 test rows of earlier runs: the tool refund, from 10 of 10 to 1 of 10.",
        "All of these rows went from 40.0% to 80.0%: +40.0 (+15.9 to +59.1) points, p = 0.0022.",
        "Fell there, though perhaps by chance: the tool track, from 10 of 10 to 9 of 10.",
    ]
    status, reasons = judged(evaluation, no_worse=True)
    assert (status, "the tool refund" in reasons) == (4, True)


def test_a_loss_that_is_spread_over_the_tools_is_found_in_the_total():
    evaluation = with_earlier(**{name: {"broken": 3, "right": 9} for name in "abcd"})
    assert regressions(evaluation)[0] == "Regressed on the 48 test rows of earlier runs."


def test_an_equally_good_model_seldom_regresses_on_any_of_twelve_tools():
    chance = random.Random(0)

    def tool():
        changes = chance.choices(["fixed", "broken", "right"], [1, 1, 3], k=40)
        return {kind: changes.count(kind) for kind in set(changes)}

    weeks = [with_earlier(**{str(number): tool() for number in range(12)}) for _ in range(100)]
    uncorrected = [
        any(part["gain"]["value"] < 0 and part["gain"]["p"] < 0.05 for part in week["earlier"]["parts"])
        for week in weeks
    ]
    assert sum(map(has_regressed, weeks)) <= 5 < sum(uncorrected)


def test_more_harmful_writes_are_a_regression_though_no_more_conversations_fail():
    folder = SimpleNamespace(read_split=lambda name: [], read_state=lambda: {"model": {"earlier_runs": []}})
    run = SimpleNamespace(folder=folder, eval=SimpleNamespace(dataset=SimpleNamespace(options={})))
    examples = [Example(str(n), [{"role": "user", "content": str(n)}]) for n in range(20)]

    def lines(harmful):
        answers = [{"correct": n >= 10, "lenient": n >= 10, "harmful": False} for n in range(20)]
        samples = [
            {"split": "earlier", "before": answer, "after": answer | {"harmful": n < harmful}}
            for n, answer in enumerate(answers)
        ]
        return regressions({"earlier": earlier_result(run, samples, examples, False)})

    assert lines(8)[0].endswith("earlier runs: conversations with a harmful write, from 0 to 8.")
    assert lines(1)[0].startswith("Nothing clearly regressed")
