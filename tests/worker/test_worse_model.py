"""A stage that does harm is named first, and its model is handed over only to somebody who asks for it by name."""

import html
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from grpo_recipes.evaluation.statistics import accuracy_interval, paired_gain
from grpo_recipes.evaluation.wording import conclusion
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.store.folder import RunFolder
from tests.support import runs

FLAWED = ("reward=toy_flawed", "trainer.temperature=3")
UNLEARNS = (*FLAWED, "trainer.learning_rate=3e-2", "trainer.max_steps=5")
HARMED = ("method=sft_grpo", "sft.max_steps=8", "sft.learning_rate=1e-2", *UNLEARNS)
WEIGHTS = "adapter_model.safetensors"


def figures(folder):
    return {stage["name"]: f"{stage['accuracy']:.1%}" for stage in folder.read_evaluation()["stages"]}


def after_in_card(exported):
    return re.search(r"\| After \| (\S+)", (exported / "README.md").read_text())[1]


def assert_same_weights(first, second):
    torch.testing.assert_close(load_file(first / WEIGHTS), load_file(second / WEIGHTS), rtol=0, atol=0)


def test_by_default_the_better_stage_is_kept_and_the_harm_comes_first(finished, cli, tmp_path):
    folder = finished(*HARMED)
    shown = figures(folder)
    first = f"GRPO made the model worse, from {shown['sft']} to {shown['grpo']}. The run keeps the model after SFT."
    assert_same_weights(folder.model, folder.checkpoints / "sft/result")
    assert cli("status", folder.path).partition("\n\n")[2].startswith(first)
    assert re.search(r"<h1[^>]*>(.*)", html.unescape(folder.report.read_text()))[1].startswith(first)
    assert "`score`" in cli("status", folder.path)
    cli("export", folder.path, tmp_path / "best")
    assert first in (tmp_path / "best/README.md").read_text()
    assert after_in_card(tmp_path / "best") == shown["sft"]


@pytest.mark.parametrize("validation", [(), ("eval.validation_size=0",)], ids=["chosen", "last"])
@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_any_stage_is_exported_with_its_own_figures(finished, cli, tmp_path, validation, stage):
    folder, exported = finished(*HARMED, *validation), tmp_path / "exported"
    cli("export", folder.path, exported, f"stage={stage}", "merge=false")
    is_kept = stage == ("grpo" if validation else "sft")
    assert_same_weights(exported, folder.model if is_kept else folder.checkpoints / stage / "result")
    card = (exported / "README.md").read_text()
    assert after_in_card(exported) == figures(folder)[stage]
    assert ("with GRPO for" in card) == (stage == "grpo")
    assert stage == "sft" or "GRPO made the model worse" in card
    # These hold the held-out rows' answers.
    assert not [*exported.glob("*.jsonl"), *exported.glob("outcome.json"), *exported.glob("manifest.json")]


def test_without_validation_rows_the_worse_model_is_not_exported_unasked(finished, cli, tmp_path):
    folder = finished(*HARMED, "eval.validation_size=0")
    status = cli("status", folder.path)
    assert "GRPO made the model worse" in status
    assert "cannot tell" not in status
    assert "stage=sft" in cli("export", folder.path, tmp_path / "model", status=2)
    assert "sft, grpo" in cli("export", folder.path, tmp_path / "model", "stage=../sft", status=2)
    assert not list(tmp_path.iterdir())


def test_a_stage_is_exported_from_a_run_that_did_not_finish(finished, cli, tmp_path):
    whole = finished(*HARMED, "eval.validation_size=0")
    folder = RunFolder(shutil.copytree(whole.path, tmp_path / "run"))
    shutil.rmtree(folder.model)
    folder.evaluation.unlink()
    folder.samples.unlink()
    assert "stage=sft" in cli("export", folder.path, tmp_path / "model", status=2)
    assert "no model after GRPO" in cli("export", folder.path, tmp_path / "model", "stage=grpo", status=2)
    cli("export", folder.path, tmp_path / "model", "stage=sft")
    assert after_in_card(tmp_path / "model") == figures(whole)["sft"]


def test_a_run_that_was_stopped_before_its_choice_needs_a_named_stage(finished, cli, tmp_path):
    folder = RunFolder(shutil.copytree(finished(*HARMED).path, tmp_path / "run"))
    folder.evaluation.unlink()
    folder.update_state(status="stopped")
    assert "stage=sft or stage=grpo" in cli("export", folder.path, tmp_path / "model", status=2)


def test_a_winner_that_got_worse_is_called_so(finished):
    assert "got worse in training" in Comparison([finished(*HARMED, "eval.validation_size=0")]).conclusion()


def test_a_stored_last_stage_without_its_answers_has_its_figures(finished, cli, tmp_path):
    """So eval.keep_best left it in earlier releases."""
    folder = RunFolder(shutil.copytree(finished(*HARMED).path, tmp_path / "run"))
    (folder.checkpoints / "grpo/result/outcome.json").unlink()
    cli("export", folder.path, tmp_path / "model", "stage=grpo")
    assert after_in_card(tmp_path / "model") == figures(folder)["grpo"]


def test_going_on_keeps_the_model_of_the_stage_that_lost(finished, tmp_path):
    folder = RunFolder(shutil.copytree(finished(*HARMED).path, tmp_path / "run"))
    folder.set_result_aside()
    assert_same_weights(folder.path / "earlier/step-5/grpo", finished(*HARMED).checkpoints / "grpo/result")
    assert (folder.checkpoints / "sft/result" / WEIGHTS).exists()


@pytest.mark.slow
def test_a_single_stage_that_did_harm_to_a_continued_model(finished, toy, cli, tmp_path):
    folder = runs.train(*toy, f"model.id={finished().path}", *UNLEARNS)
    regressed, _, verdict, *_ = cli("status", folder.path).partition("\n\n")[2].splitlines()
    assert regressed.startswith("Regressed on the 15 test rows of earlier runs")
    assert verdict.startswith("The model got worse")
    assert "stage=grpo" in cli("export", folder.path, tmp_path / "model", status=2)
    assert "The model got worse" in cli("export", folder.path, tmp_path / "model", "stage=grpo")
    for file in (folder.evaluation, folder.report, tmp_path / "model/README.md"):
        assert "untrained" not in file.read_text().lower()


@pytest.mark.parametrize("rows", [1, 5, 50])
def test_a_fall_from_all_to_none_is_never_put_down_to_chance(rows):
    right, wrong, units = [1] * rows, [0] * rows, range(rows)
    full, none = accuracy_interval(right, units), accuracy_interval(wrong, units)
    fall = paired_gain(right, wrong, units)
    stages = [
        {"name": "untrained", **none},
        {"name": "sft", **full, "gain": paired_gain(wrong, right, units)},
        {"name": "grpo", **none, "gain": fall},
    ]
    one_stage = {"n": rows, "before": full, "after": none, "gain": fall}
    two_stages = {"n": rows, "before": none, "after": none, "gain": paired_gain(wrong, wrong, units), "stages": stages}
    for evaluation in (one_stage, two_stages):
        assert "worse" in conclusion(evaluation).partition(". ")[0]
        assert "cannot tell" not in conclusion(evaluation)
