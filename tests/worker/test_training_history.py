"""No saved model is tested on rows that it was trained on, wherever it lies."""

import shutil

import pytest

from grpo_recipes.backends.remote.payload import lay_out_payload
from grpo_recipes.data.families import fingerprints
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.store import checkpoints
from grpo_recipes.store.folder import RunFolder
from tests.support import runs
from tests.worker.test_worse_model import HARMED

FILE = "training_fingerprints.txt"
SAVED = [
    "model",
    "checkpoints/checkpoint-5",
    "checkpoints/sft/checkpoint-8",
    "checkpoints/sft/result",
    "checkpoints/grpo/result",
]
OTHER_ROWS = ("dataset.split_seed=1", "eval.size=30")


def trained_ids(folder):
    return {row.example.id for row in folder.read_split("train")}


def held_out_ids(toy, model, *overrides):
    plan = checked_plan(runs.compose(*toy, *OTHER_ROWS, *overrides, f"model.id={model}"), "eval")
    return {row.example.id for row in plan.data.splits["test"]}


def as_released(folder, path):
    return RunFolder(shutil.copytree(folder.path, path, ignore=shutil.ignore_patterns(FILE)))


@pytest.mark.parametrize("name", SAVED)
def test_a_model_that_was_copied_away_knows_its_rows(finished, toy, tmp_path, name):
    folder = finished(*HARMED)
    copy = shutil.copytree(folder.path / name, tmp_path / "copy")
    assert not held_out_ids(toy, copy) & trained_ids(folder)


@pytest.mark.parametrize("name", [*SAVED, "earlier/step-5/model"])
def test_a_model_without_the_record_is_known_by_the_run_around_it(finished, toy, tmp_path, name):
    folder = as_released(finished(*HARMED), tmp_path / "released")
    if name.startswith("earlier"):
        folder.set_result_aside()
    assert not held_out_ids(toy, folder.path / name) & trained_ids(folder)


def test_later_runs_inherit_the_record(finished, toy, tmp_path):
    first = as_released(finished(*HARMED), tmp_path / "first")
    start = f"model.id={first.checkpoints}/sft/checkpoint-8"
    second = runs.train(*toy, start, "dataset.split_seed=2", "eval.size=0", "trainer.max_steps=1")
    rows = [row.example for folder in (first, second) for row in folder.read_split("train")]
    for model in (second.model, second.checkpoints / "checkpoint-1"):
        assert set((model / FILE).read_text().split()) == fingerprints(rows)

    # Earlier releases did not note that the second run came from the first.
    released = as_released(second, tmp_path / "second")
    released.update_state(model=released.read_state()["model"] | {"earlier_runs": []})
    assert not held_out_ids(toy, released.path) & {row.id for row in rows}

    # A job cannot see the first run's folder.
    run = runs.compose(*toy, start)
    lay_out_payload(
        tmp_path / "payload", run, {"node": "grpo_recipes.worker.remote:Node", "token": "0"}, [], [], [], True
    )
    sent = (tmp_path / "payload/model/model/adapter" / FILE).read_text().split()
    assert set(sent) == fingerprints(row.example for row in first.read_split("train"))
    assert not list(first.path.rglob(FILE))


def test_a_checkpoint_resumes_without_the_record(finished, tmp_path):
    checkpoint = shutil.copytree(finished(*HARMED).checkpoints / "checkpoint-5", tmp_path / "checkpoint")
    (checkpoint / FILE).unlink()
    assert checkpoints.is_whole(checkpoint)


def test_a_baseline_is_not_tested_on_its_training_rows_either(finished, cli, tmp_path):
    folder = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    other = shutil.copytree(finished().model, tmp_path / "other")
    seen = [row.example for row in folder.read_split("test")[:5]]
    (other / FILE).write_text("\n".join(fingerprints(seen)))
    cli("eval", folder.path, f"eval.baseline={other}")
    (result,) = map(RunFolder, (folder.path / "evals").iterdir())
    tested = {sample["id"] for sample in result.read_samples()}
    assert len(tested) == 15
    assert not tested & {*trained_ids(folder), *(row.id for row in seen)}
