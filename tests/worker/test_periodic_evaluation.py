import re

import pytest
import torch
from safetensors.torch import load_file

from tests.support import runs

# The reward teaches the opposite of what is judged correct, so the first steps are the best.
UNLEARNS = ("reward.terms.share.weight=-1", "check.ignore=[rewards]", "guards.no_signal.enabled=false")


def test_evaluating_on_the_way_changes_nothing_that_is_learned(finished):
    plain, watched = finished(), finished("eval.every_steps=5")
    torch.testing.assert_close(runs.weights(watched), runs.weights(plain), rtol=0, atol=0)
    curve = {line["step"]: line["eval/accuracy"] for line in watched.read_metrics() if "eval/accuracy" in line}
    assert list(curve) == [5, 10, 12]
    assert curve[12] == plain.read_evaluation()["after"]["accuracy"]
    assert "Accuracy on the test rows" in watched.report.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [["eval.samples=2"], [*UNLEARNS, "eval.keep_best=true"]], ids=["last", "best"])
def test_the_same_weights_never_answer_a_row_twice(toy, monkeypatch, settings):
    monkeypatch.setenv("TOY_FAULT", "greedy_answers_are_printed")
    watching = ["trainer.max_steps=4", "eval.every_steps=2", "eval.validation_size=4"]
    folder = runs.train(*toy, "reward.terms.share._target_=toy_faults.reward", *watching, *settings)
    answered = sum(map(int, re.findall(r"answering (\d+) rows", folder.read_log())))
    test, validation = (len(folder.read_split(name)) for name in ("test", "validation"))
    assert answered == 2 * test + 3 * validation
    evaluation = folder.read_evaluation()
    kept = folder.read_metrics()[(evaluation.get("best_step") or 4) - 1]
    assert kept["eval/accuracy"] == evaluation["validation"]["after"]["accuracy"]


@pytest.mark.parametrize("strategy", [(), runs.ZERO3], ids=["lora", "zero3"])
def test_the_best_step_is_kept_also_across_a_resume(finished, toy, strategy):
    settings = [*toy, f"model.id={finished().path}", *UNLEARNS, *strategy, "eval.every_steps=1", "eval.keep_best=true"]
    settings += ["trainer.save_total_limit=1", "trainer.temperature=3"]
    runs.train(*settings, "trainer.max_steps=9")
    folder = runs.train(*settings)
    curve, evaluation = [line["eval/accuracy"] for line in folder.read_metrics()], folder.read_evaluation()
    best = evaluation["best_step"]
    assert best < 9
    assert curve[best - 1] == max(curve) == evaluation["validation"]["after"]["accuracy"] > curve[-1]
    assert {path.name for path in folder.checkpoints.glob("checkpoint-*")} == {f"checkpoint-{best}", "checkpoint-12"}
    (saved,) = (folder.checkpoints / f"checkpoint-{best}").glob("*.safetensors")
    torch.testing.assert_close(runs.weights(folder), load_file(saved), rtol=0, atol=0)


@pytest.mark.slow
def test_a_step_that_reuses_completions_can_be_the_best(toy):
    settings = ["trainer.num_iterations=2", "trainer.max_steps=2", "eval.every_steps=2", "eval.keep_best=true"]
    assert runs.train(*toy, *settings).read_evaluation()["best_step"] == 2


def test_the_best_step_is_never_chosen_on_the_test_rows(cli, toy):
    choosing = ["eval.keep_best=true", "eval.every_steps=2", "eval.validation_size=0"]
    assert "chooses on validation rows" in cli("check", *toy, *choosing, status=2)
