"""Whole runs of the methods that learn from gold answers."""

import pytest
import torch
from safetensors.torch import load_file

from grpo_recipes import InputError
from tests.support import models, runs
from tests.worker.test_wandb import logged

pytestmark = pytest.mark.slow
# The supervised stage passes the end of an epoch, and leaves GRPO something to learn.
BOTH = ("method=sft_grpo", "sft.max_steps=8", "sft.save_steps=2", "sft.learning_rate=1e-3", "trainer.max_steps=5")
WITH_REFERENCE = (*BOTH, "trainer.beta=0.01")


@pytest.mark.parametrize("strategy", [(), ("strategy=zero3", "backend.processes=2")], ids=["lora", "zero3"])
def test_a_run_killed_in_either_stage_ends_as_an_undisturbed_one(finished, toy, monkeypatch, cli, strategy):
    settings = [*toy, *WITH_REFERENCE, *strategy]
    monkeypatch.setenv("TOY_DIES_AT", "8")
    folder = runs.train(*settings, status="failed")
    assert "SFT step 8 of 8: loss" in cli("status", folder.path, status=1)
    assert not folder.read_metrics()
    monkeypatch.setenv("TOY_DIES_AT", "5")
    assert "resumes from SFT step 6" in cli(*settings, status=1)
    assert folder.read_state()["sft"]["resumed_from_step"] == 6
    monkeypatch.delenv("TOY_DIES_AT")
    cli("resume", folder.path)
    assert folder.read_state()["resumed_from_step"] == 3
    runs.assert_same_run(folder, finished(*WITH_REFERENCE, *strategy))
    # The reference is the model after SFT, from which GRPO starts.
    assert [step["kl"] > 1e-7 for step in folder.read_metrics()] == [False, True, True, True, True]
    runs.assert_plain_libraries_repeat_the_evaluation(folder)


def test_each_stage_is_accounted_for(finished, cli, tmp_path):
    folder = finished(*WITH_REFERENCE)
    evaluation, output = folder.read_evaluation(), cli("status", folder.path)
    untrained, sft, grpo = evaluation["stages"]
    assert [stage["name"] for stage in evaluation["stages"]] == ["untrained", "sft", "grpo"]
    assert (untrained["accuracy"], grpo["accuracy"]) == tuple(
        evaluation[side]["accuracy"] for side in ("before", "after")
    )
    assert sft["gain"]["value"] + grpo["gain"]["value"] == pytest.approx(evaluation["gain"]["value"])
    assert sft["seconds"] == pytest.approx(sum(step["step_time"] for step in folder.sft.read()))
    assert [len(log.read()) for log in folder.step_logs] == [8, 5]
    assert "reward" not in folder.sft.read()[0]
    page = folder.report.read_text()
    for text in (output, page):
        assert f"{sft['accuracy']:.1%} ({sft['low']:.1%} to" in text
        assert "After SFT, GRPO " in text
    assert "SFT: loss" in page
    assert "8 of 8 SFT steps and 5 of 5 GRPO steps" in page
    cli("export", folder.path, tmp_path / "served")
    assert "with SFT for 8 steps and with GRPO for 5 steps" in (tmp_path / "served/README.md").read_text()
    cli("compare", folder.path, finished().path, f"out={tmp_path}/both.html")
    assert "SFT: loss" in (tmp_path / "both.html").read_text()


def test_sft_alone_learns_and_can_be_extended(toy, cli):
    settings = [*toy, "method=sft", "sft.learning_rate=5e-3", "sft.lr_scheduler_type=constant"]
    folder = runs.train(*settings, "sft.num_train_epochs=1")
    assert len(folder.sft.read()) == 5
    assert not folder.read_metrics()
    assert "extends from SFT step 5" in cli(*settings, "sft.num_train_epochs=2")
    assert [step["step"] for step in folder.sft.read()] == list(range(1, 11))
    assert folder.read_evaluation()["gain"]["low"] > 0
    assert (folder.path / "earlier/step-5/model").is_dir()
    assert "finished already; raise sft.max_steps" in cli(*settings, "sft.num_train_epochs=2")
    with pytest.raises(InputError, match=r"sft.max_steps: .* is at step 10 already"):
        runs.train(*settings, "sft.max_steps=7")


def test_a_stage_that_does_harm_is_named_and_not_kept(toy, cli, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    unlearns = ["reward.terms.share.weight=-1", "check.ignore=[rewards]", "trainer.temperature=3"]
    settings = [*toy, *BOTH, "sft.learning_rate=1e-2", "trainer.learning_rate=3e-2", *unlearns, "eval.keep_best=true"]
    output = cli(*settings, "wandb.mode=offline")
    folder = runs.compose(*settings).folder
    evaluation = folder.read_evaluation()
    _, sft, grpo = evaluation["stages"]
    assert "GRPO made the model worse" in output
    assert "The model is the one after SFT" in output
    assert sft["validation"]["accuracy"] > grpo["validation"]["accuracy"]
    assert evaluation["best_stage"] == "sft"
    assert evaluation["after"]["accuracy"] == sft["accuracy"]
    kept = load_file(folder.checkpoints / "sft/result/adapter_model.safetensors")
    torch.testing.assert_close(runs.weights(folder), kept, rtol=0, atol=0)
    runs.assert_plain_libraries_repeat_the_evaluation(folder)
    (log,) = logged(folder)
    assert [row["sft/loss"] for row in log.history if "sft/step" in row] == [s["loss"] for s in folder.sft.read()]
    assert len([row for row in log.history if "reward" in row]) == 5
    assert log.summary["test/stages/sft/accuracy"] == sft["accuracy"]
    with pytest.raises(InputError, match=r"sft.max_steps: .* does not end with SFT"):
        runs.train(*settings, "sft.max_steps=9")


@pytest.mark.parametrize(
    "method",
    [
        ("method=sft", "sft.max_steps=10", "sft.learning_rate=1e-2"),
        (
            "method=guided",
            "batch.refill_rounds=1",
            "trainer.max_steps=10",
            "trainer.learning_rate=1e-2",
            "trainer.num_generations=2",
        ),
    ],
    ids=["sft", "guided"],
)
def test_gold_episodes_teach_the_call_and_the_answer(tmp_path, method):
    settings = [f"model.id={models.write_caller(tmp_path / 'model')}", f"output_dir={tmp_path}/run", "strategy=full"]
    settings += ["experiment=toy_episodes", "dataset._target_=toy_task.episodes", "eval.size=4"]
    settings += ["reward.judge={_target_:toy_tools.looked_and_answered}"]
    for sample in runs.train(*settings, *method).read_samples():
        assert [message["role"] for message in sample["after"]["episode"]["messages"]] == [
            "assistant",
            "tool",
            "assistant",
        ]
        assert sample["after"]["completion"] == "yes"
