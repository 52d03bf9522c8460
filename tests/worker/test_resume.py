"""Kills, signals and repeated commands lose nothing."""

import shutil
import signal

import psutil
import pytest
import torch

from grpo_recipes import InputError
from grpo_recipes.cli.main import run_command
from tests.support import runs
from tests.support.runs import TWO_RANKS, ZERO3, assert_same_run


@pytest.mark.parametrize("overrides", [(), ("strategy=zero2", *TWO_RANKS), ZERO3], ids=["lora", "zero2", "zero3"])
def test_a_kill_in_the_middle_of_a_save_changes_nothing(finished, toy, tmp_path, overrides):
    frozen = tmp_path / "frozen"
    with runs.start_command(*toy, *overrides, TOY_FROZEN=str(frozen)) as launcher:
        try:
            runs.wait_until(frozen.exists, launcher)
            children = psutil.Process(launcher.pid).children(recursive=True)
            with pytest.raises(InputError, match="in use by process"):
                runs.train(*toy, *overrides)
        finally:
            launcher.kill()
    assert len(children) >= 2
    runs.wait_until(lambda: not any(map(runs.is_alive, children)), seconds=30)
    folder = runs.train(*toy, *overrides)
    assert folder.read_state()["resumed_from_step"] == 6
    assert_same_run(folder, finished(*overrides))


@pytest.mark.parametrize(
    ("number", "overrides"), [(signal.SIGINT, ()), (signal.SIGTERM, ("strategy=lora", *TWO_RANKS))], ids=["int", "term"]
)
@pytest.mark.oldest_torch
def test_a_signal_saves_the_current_step_first(finished, toy, number, overrides):
    folder = runs.compose(*toy).folder
    with runs.start_command(*toy, *overrides, "trainer.save_steps=100", TOY_PAUSE="0.05") as launcher:
        runs.wait_until(folder.read_metrics, launcher)
        launcher.send_signal(number)
        output = launcher.stdout.read()
    assert launcher.returncode == 3
    assert "Stopped: interrupted" in output
    steps = len(folder.read_metrics())
    runs.train(*toy, *overrides)
    assert 0 < folder.read_state()["resumed_from_step"] == steps < 12
    assert_same_run(folder, finished(*overrides))


def test_a_longer_run_extends_a_finished_one_and_keeps_its_result(finished, toy):
    shorter = runs.weights(runs.train(*toy, "trainer.max_steps=5"))
    folder = runs.train(*toy)
    assert_same_run(folder, finished())
    torch.testing.assert_close(runs.weights(type(folder)(folder.path / "earlier/step-5")), shorter)


@pytest.fixture
def copied(finished, toy):
    folder = runs.compose(*toy).folder
    shutil.copytree(finished().path, folder.path)
    return folder


def test_a_finished_run_is_left_as_it_is(copied, toy, capsys):
    before = runs.file_contents(copied.path)
    runs.train(*toy)
    assert "finished already" in capsys.readouterr().out
    assert runs.file_contents(copied.path) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.id={qwen3}", "model.id was"),
        ("dataset.rows=70", "dataset.rows was 60"),
        ("reward.terms.share.weight=2", "reward.terms.share.weight was 1.0"),
        ("trainer.max_steps=3", "at step 12 already"),
    ],
)
def test_a_different_run_in_the_same_folder_is_refused(copied, toy, tiny_models, change, message):
    before = runs.file_contents(copied.path)
    with pytest.raises(InputError, match=message):
        runs.train(*toy, change.format(**tiny_models))
    assert runs.file_contents(copied.path) == before


def test_a_folder_of_other_files_is_refused(toy, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not a run"):
        runs.train(*toy, f"output_dir={tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_the_four_verbs_work_on_a_local_run(toy, capsys):
    folder = runs.compose(*toy).folder
    with runs.start_command(*toy, TOY_PAUSE="0.1") as launcher:
        runs.wait_until(folder.read_metrics, launcher)
        assert [run_command([verb, str(folder.path)]) for verb in ("status", "stop", "fetch", "logs")] == [0] * 4
        launcher.stdout.read()
    output = capsys.readouterr().out
    assert "Status: running (training)" in output
    assert "Stopped: interrupted" in output
    assert output.endswith(folder.log.read_text())
    assert launcher.returncode == 3


def test_status_notices_a_launcher_that_was_killed(copied, capsys):
    copied.update_state(status="running")
    assert run_command(["status", str(copied.path)]) == 1
    assert "its launcher was killed" in capsys.readouterr().out
