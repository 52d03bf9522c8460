"""The time to save after a signal is `backend.grace_seconds`, whatever torchrun would allow."""

import signal

import pytest

from tests.support import runs

pytestmark = pytest.mark.slow


def interrupt_in_second_step(toy, tmp_path, *overrides, **environment):
    folder, stop_file = runs.compose(*toy).folder, tmp_path / "stop"
    held = {"TOY_HELD_IN": "2", "GRPO_RECIPES_STOP_FILE": str(stop_file), "TOY_RELEASE": str(tmp_path / "release")}
    with runs.start_command(*toy, "eval.size=0", *overrides, **held, **environment) as launcher:
        runs.wait_until(lambda: folder.log.exists() and "The toy is held." in folder.read_log(), launcher)
        launcher.send_signal(signal.SIGTERM)
        (tmp_path / "release").touch()
        output = launcher.stdout.read()
    assert launcher.returncode == 3, output
    return folder


@pytest.mark.oldest_torch
def test_a_run_saves_after_torchrun_would_have_killed_it(toy, tmp_path):
    environment = {"TOY_LINGERS": "2", "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0"}
    folder = interrupt_in_second_step(toy, tmp_path, "trainer.save_steps=100", **environment)
    assert list(folder.checkpoints.glob("checkpoint-*"))


def test_a_run_that_does_not_end_within_its_grace_is_killed(toy, tmp_path):
    folder = interrupt_in_second_step(toy, tmp_path, "backend.grace_seconds=0", TOY_LINGERS="3600")
    assert folder.read_state()["reason"] == "interrupted by SIGTERM"
