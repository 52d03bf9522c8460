"""What a run stored wins over defaults, and only what the person changed counts."""

import json
import shutil

import pytest
import yaml

from grpo_recipes import InputError, compose
from grpo_recipes.config.compose import CONF
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.launch.resume import find_start
from grpo_recipes.store.folder import RunFolder
from tests.support import models, runs

pytestmark = pytest.mark.slow

SMALL = [
    "eval.prompted_examples=0",
    "batch.prompts_per_step=2",
    "trainer.num_generations=2",
    "eval.size=2",
    "check.ignore=[rewards]",
]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """A copy of conf/ that stands for a later release's."""
    copy = shutil.copytree(CONF, tmp_path / "conf")
    monkeypatch.setattr("grpo_recipes.config.compose.CONF", copy)
    return copy


@pytest.fixture
def copied(finished, toy):
    return RunFolder(shutil.copytree(finished().path, runs.compose(*toy).folder.path))


def start_of(*overrides, config_dir=models.CONFIG_DIR):
    plan = checked_plan(compose(*overrides, config_dir=config_dir))
    return plan, find_start(plan)


def test_changed_and_added_defaults_change_nothing_unless_they_are_typed(copied, toy, shipped):
    edit(shipped / "strategy/lora.yaml", "r: 16", "r: 4")
    edit(shipped / "config.yaml", "beta: 0.0", "beta: 0.1\n  epsilon: 0.1")
    edit(shipped / "config.yaml", "  disable_dropout: true\n", "")
    plan, start = start_of(*toy, "trainer.max_steps=14")
    assert start.extends
    assert plan.run.strategy.lora.r == 16
    assert plan.run.trainer == runs.stored_settings(copied)["trainer"] | {"max_steps": 14}
    with pytest.raises(InputError, match=r"trainer.beta was 0.0 and is now 0.1"):
        start_of(*toy, "trainer.beta=0.1")
    with pytest.raises(InputError, match=r"strategy.lora.r was 16"):
        start_of(*toy, "strategy=full")


def test_a_setting_that_a_later_release_adds_is_no_change(copied, toy):
    settings = yaml.safe_load(copied.config.read_text())
    del settings["method"], settings["guards"]["no_signal"], settings["origin"]["working_dir"]
    copied.config.write_text(yaml.safe_dump(settings))
    assert start_of(*toy)[1].finished


def test_an_edit_to_the_persons_own_file_counts(copied, toy, tmp_path):
    mine = shutil.copytree(models.CONFIG_DIR, tmp_path / "mine")
    edit(mine / "experiment/toy.yaml", "max_steps: 12", "max_steps: 15")
    plan, start = start_of(*toy, config_dir=mine)
    assert start.extends
    assert plan.steps == 15
    edit(mine / "experiment/toy.yaml", "5.0e-3", "1.0e-3")
    with pytest.raises(InputError, match=r"trainer.learning_rate was 0.005"):
        start_of(*toy, config_dir=mine)


def test_a_changed_experiment_generator_and_prompt_leave_a_run_its_own(tiny_model, tmp_path, shipped, monkeypatch):
    command = ["experiment=builtin_cpu", f"model.id={tiny_model}", f"output_dir={tmp_path / 'run'}", *SMALL]
    command += ["prompt.tools_text=null", "trainer.max_completion_length=4", "sft.max_steps=1"]
    folder = runs.train(*command, "trainer.max_steps=1")
    edit(shipped / "experiment/builtin_cpu.yaml", "/reward: tool_call_graded", "/reward: tool_call")
    edit(shipped / "experiment/builtin_cpu.yaml", "tools: 6", "tools: 5")
    monkeypatch.setattr("grpo_recipes.chat.prompts._ONE_CALL", "Other words.")
    plan, start = start_of(*command, "trainer.max_steps=2")
    assert start.extends
    assert plan.data.summary() == folder.read_state()["data"]
    assert plan.run.to_settings()["reward"] == runs.stored_settings(folder)["reward"]
    (folder.data / "train.jsonl").write_text("")
    with pytest.raises(InputError, match="does not hold the rows that the run stored"):
        start_of(*command, "trainer.max_steps=2")


def test_resume_needs_neither_the_command_nor_the_data_nor_the_place(finished, tiny_model, tmp_path, cli, monkeypatch):
    first, second = tmp_path / "first", tmp_path / "second"
    shutil.copytree(tiny_model, first / "model")
    monkeypatch.chdir(first)
    runs.train("model.id=model", "output_dir=run", *models.TOY, "trainer.max_steps=5")
    monkeypatch.chdir(tmp_path)
    first.rename(second)
    monkeypatch.setattr("toy_task.examples", lambda **_: 1 / 0)
    assert "Add model.id=FOLDER" in cli("resume", second / "run", "trainer.max_steps=12", status=2)
    cli("resume", second / "run", "trainer.max_steps=12", f"model.id={second / 'model'}")
    runs.assert_same_run(RunFolder(second / "run"), finished())
    assert "finished already" in cli("resume", second / "run")
    cli("eval", second / "run")
    (evaluation,) = (second / "run/evals").glob("*/eval.json")
    assert json.loads(evaluation.read_text()) | {"stages": None} == finished().read_evaluation() | {"stages": None}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trainer.learning_rate=1"], "holds a different run"),
        (["trainer.max_step=20"], "Did you mean max_steps"),
        (["strategy=full"], "a run brings its own groups"),
        (["dataset.rows=70"], "dataset.rows was 60"),
    ],
)
def test_resume_refuses_what_the_first_command_would(copied, cli, words, message):
    before = runs.file_contents(copied.path)
    assert message in cli("resume", copied.path, *words, status=2)
    assert runs.file_contents(copied.path) == before


def test_resume_names_what_it_needs(cli, tmp_path):
    assert "needs one run's folder" in cli("resume", status=2)
    assert "has no run.json" in cli("resume", tmp_path, status=2)
    assert "example: grpo-recipes resume runs/one" in cli("resume", "--help")
