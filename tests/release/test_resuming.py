"""A run that the release stored goes on as it would have, wherever it now is and whatever is shipped today."""

import shutil
from pathlib import Path

import pytest
import yaml

from grpo_recipes import compose
from grpo_recipes.config.compose import CONF
from tests.release.support import assert_same_run, command, contents, read_json, read_lines

RELEASES = ["46a96bc"]
pytestmark = pytest.mark.slow


def assert_went_on(run, stored):
    """A run that started again would end the same, but its first steps would have other timings."""
    step = read_json(stored / "run.json")["checkpoint"]
    assert read_json(Path(run, "run.json"))["resumed_from_step"] == step > 0
    assert read_lines(Path(run, "metrics.jsonl"))[:step] == read_lines(stored / "metrics.jsonl")


def ship(file, **sections):
    """Lays values over a shipped file, as a later release might."""
    text = Path(file).read_text(encoding="utf-8")
    content = yaml.safe_load(text)
    for name, values in sections.items():
        content[name] = content.get(name, {}) | values if isinstance(values, dict) else values
    package = "# @package _global_\n" if "@package _global_" in text else ""
    Path(file).write_text(package + yaml.safe_dump(content), encoding="utf-8")


def test_the_first_command_resumes_after_defaults_have_changed_and_settings_have_been_added(cli, release, monkeypatch):
    later = shutil.copytree(CONF, Path("later").absolute())
    monkeypatch.setattr("grpo_recipes.config.compose.CONF", later)
    ship(later / "config.yaml", trainer={"temperature": 1.3, "max_grad_norm": 0.001}, seed=7)
    ship(later / "experiment/quickstart.yaml", trainer={"learning_rate": 0.1}, dataset={"tools": 3, "rows": 90})
    new = compose(*command("quickstart_stopped"))
    assert (new.trainer["max_grad_norm"], new.seed, new.dataset.rows) == (0.001, 7, 90)

    cli(*command("quickstart_stopped"))
    assert_went_on("runs/quickstart_stopped", release / "runs/quickstart_stopped")
    assert_same_run("runs/quickstart_stopped", release / "runs/quickstart")


def test_resume_needs_only_a_copy_of_the_folder(cli, release, tmp_path, monkeypatch):
    copy = shutil.move("runs/quickstart_stopped", tmp_path / "another name")
    monkeypatch.chdir(tmp_path)
    cli("resume", "another name")
    assert_went_on(copy, release / "runs/quickstart_stopped")
    assert_same_run(copy, release / "runs/quickstart")
    assert not Path("runs").exists()


def test_resume_is_told_where_the_own_code_and_model_now_are(cli, release, tmp_path, monkeypatch):
    for old, new in {"runs/lora_stopped": "copy", "mine": "code", "weights/tiny": "base"}.items():
        shutil.move(old, tmp_path / new)
    monkeypatch.chdir(tmp_path)
    assert "--config-dir" in cli("resume", "copy", "model.id=base", status=2)
    assert "model.id=FOLDER" in cli("resume", "copy", "--config-dir=code", status=2)
    assert contents("copy") == contents(release / "runs/lora_stopped")
    cli("resume", "copy", "--config-dir=code", "model.id=base")
    assert_went_on("copy", release / "runs/lora_stopped")
    assert_same_run("copy", release / "runs/lora_longer")


@pytest.mark.parametrize("name", ["lora", "zero3"])
def test_a_finished_run_is_extended_and_keeps_its_first_result(cli, release, name):
    stored = release / "runs" / name
    cli(*command(name), "trainer.max_steps=7")
    assert_went_on(f"runs/{name}", stored)
    assert_same_run(f"runs/{name}", release / f"runs/{name}_longer")
    assert contents(f"runs/{name}/earlier/step-4/model") == contents(stored / "model")
    assert read_json(f"runs/{name}/earlier/step-4/eval.json") == read_json(stored / "eval.json")


def test_a_run_of_episodes_is_extended_with_its_stored_transcripts(cli, release):
    """Its reward counts seconds, so what it learns is not the same twice."""
    stored = release / "runs/episodes"
    cli(*command("episodes"), "trainer.max_steps=3")
    assert_went_on("runs/episodes", stored)
    first, *_, last = read_lines("runs/episodes/metrics.jsonl")
    assert last["step"] == 3
    assert last["tools/calculator/calls"] >= 0
    assert first["episodes/turns"] >= 1
    today, released = (read_lines(Path(run, "eval_samples.jsonl")) for run in ("runs/episodes", stored))
    assert [row["before"]["episode"] for row in today] == [row["before"]["episode"] for row in released]


@pytest.mark.parametrize("name", ["lora", "zero3", "quickstart", "episodes", "sagemaker"])
def test_a_finished_run_loses_nothing_under_its_first_command(cli, release, name):
    assert "finished already" in cli(*command(name))
    stored = contents(release / "runs" / name)
    changed = {file for file, content in stored.items() if Path("runs", name, file).read_bytes() != content}
    assert changed <= {"report.html", "metrics.csv", "eval_samples.csv"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("trainer.learning_rate=0.1", "trainer.learning_rate was 0.0015"),
        ("dataset.rows=70", "dataset.rows was 80"),
        ("model.id=example/tiny-caller", "model.id was"),
    ],
)
def test_a_change_that_the_person_types_is_refused(cli, release, change, message):
    assert message in cli(*command("lora_stopped"), change, status=2)
    assert contents("runs/lora_stopped") == contents(release / "runs/lora_stopped")


def test_a_sweep_skips_its_finished_points_and_takes_a_new_one(cli, release):
    stored = read_json(release / "runs/sweep/sweep.json")
    longer = [f"{word},1e-6" if word.startswith("trainer.learning_rate=") else word for word in command("sweep")]
    assert "Points: 3 finished" in cli(*longer)
    today = read_json("runs/sweep/sweep.json")
    assert today["winner"] == stored["winner"]
    assert len(today["points"]) == 3
    for point in (f"runs/sweep/{point['folder']}" for point in stored["points"]):
        assert read_lines(f"{point}/metrics.jsonl") == read_lines(release / point / "metrics.jsonl")
        assert contents(f"{point}/model") == contents(release / point / "model")


def test_a_search_proposes_its_finished_points_again(cli, release):
    assert "Points: 2 finished" in cli(*command("search"))
    stored = release / "runs/search"
    assert read_json("runs/search/sweep.json")["winner"] == read_json(stored / "sweep.json")["winner"]
    for point in (point["folder"] for point in read_json(stored / "sweep.json")["points"]):
        assert read_lines(f"runs/search/{point}/metrics.jsonl") == read_lines(stored / point / "metrics.jsonl")
