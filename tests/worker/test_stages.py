"""A stage from outside the package, as docs/extending.md shows it."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

from grpo_recipes import InputError, compose
from tests.support import models, runs
from tests.support.sandbox import ROOT

pytestmark = pytest.mark.slow

ODD_STAGES = """
import gc
import os
import torch
from grpo_recipes import Stage

class Copy(Stage):
    def train(self, context):
        with open(context.checkpoints / "attempts", "a") as file:
            file.write("x")
        if os.environ.get("TOY_CRASH"):
            tensors = [value for value in gc.get_objects() if issubclass(type(value), torch.Tensor)]
            held = {tensor.data_ptr(): tensor.numel() for tensor in tensors}
            (context.checkpoints / f"held-{os.environ['RANK']}").write_text(str(sum(held.values())))
            raise RuntimeError("the stage crashed")
        context.save_model(context.load_model())

class Idle(Stage):
    def train(self, context):
        pass

class Picky(Copy):
    def problems(self, run, name):
        yield f"{name} dislikes seed {run.seed}."
"""
GRPO = "grpo_recipes.training.grpo.Grpo"


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    folder = shutil.copytree(models.CONFIG_DIR, tmp_path_factory.mktemp("stages") / "mine")
    blocks = re.findall(r"```\w+\n# mine/(\S*warm\S*)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
    (folder / "method").mkdir()
    for name, text in [*blocks, ("odd_stages.py", ODD_STAGES)]:
        # The toy tokenizer splits at spaces, and its prompts end without one.
        (folder / name).write_text(text.replace("row.example.answer", "' ' + row.example.answer"))
    return folder


@pytest.fixture
def launch(mine, toy):
    def launch(*overrides, status="finished"):
        run = compose(*toy, "trainer.max_steps=2", *overrides, config_dir=mine)
        result = run.launch()
        assert result.status == status, f"{result.reason}\n{run.folder.read_log()[-3000:]}"
        return run.folder

    return launch


def adapter(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_grpo_goes_on_from_the_documented_stage_and_each_is_evaluated(launch):
    overrides = "method=warm_grpo", "method.stages.warm.learning_rate=0.05", "trainer.learning_rate=1e-5"
    folder = launch(*overrides)
    evaluation = folder.read_evaluation()
    untrained, warm, grpo = evaluation["stages"]
    assert [untrained["name"], warm["name"], grpo["name"]] == ["untrained", "warm", "grpo"]
    assert [untrained["accuracy"], grpo["accuracy"]] == [evaluation[side]["accuracy"] for side in ("before", "after")]
    assert warm["accuracy"] > untrained["accuracy"] + 0.5
    assert warm["seconds"] > 0 == untrained["seconds"]
    assert [line["step"] for line in folder.read_metrics()] == [1, 2]
    result = folder.checkpoints / "warm/result"
    torch.testing.assert_close(adapter(folder.model), adapter(result), rtol=0, atol=1e-4)

    before = runs.file_contents(folder.checkpoints / "warm")
    launch(*overrides, "trainer.max_steps=3")
    assert runs.file_contents(folder.checkpoints / "warm") == before
    assert folder.read_state()["resumed_from_step"] == 2
    assert folder.read_evaluation()["stages"][1] == warm


def test_a_stage_after_sharded_grpo_resumes_without_training_again(launch, monkeypatch):
    overrides = "method.stages.copy._target_=odd_stages.Copy", "strategy=zero3", "backend.processes=2"
    monkeypatch.setenv("TOY_CRASH", "1")
    folder = launch(*overrides, status="failed")
    assert "the stage crashed" in folder.read_state()["reason"]
    assert not folder.model.exists()
    # Nothing of the stage before is left on the device.
    assert int((folder.checkpoints / "copy/held-0").read_text()) < folder.read_state()["weights"]["per_process"] / 10
    metrics = folder.read_metrics()
    with pytest.raises(InputError, match="does not end with GRPO"):
        launch(*overrides, "trainer.max_steps=3")
    monkeypatch.delenv("TOY_CRASH")
    launch(*overrides)
    assert folder.read_metrics() == metrics
    torch.testing.assert_close(runs.weights(folder), load_file(folder.checkpoints / "grpo/result/model.safetensors"))
    _, grpo, copy = folder.read_evaluation()["stages"]
    assert grpo["accuracy"] == copy["accuracy"]


def test_a_stage_that_saves_nothing_is_named(launch):
    folder = launch("~method.stages.grpo", "method.stages.idle._target_=odd_stages.Idle", status="failed")
    assert "method.stages.idle saved no model" in folder.read_state()["reason"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("method.stages.more._target_=odd_stages.Picky", "more dislikes seed 42"),
        ("method.stages.more._target_=odd_stages.Missing", "cannot be imported"),
        ("method.stages.more._target_=collections.Counter", "subclass of grpo_recipes.Stage"),
        (f"method.stages.again._target_={GRPO}", "one GRPO stage"),
        ("method.stages.grpo.steps=3", "method.stages.grpo.steps: no such setting"),
    ],
)
def test_a_wrong_stage_is_refused_before_the_launch(launch, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        launch(override)
    assert not (tmp_path / "run").exists()
