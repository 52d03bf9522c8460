"""On a file system that is really full, each command names the cause, loses nothing, and works afterwards."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from grpo_recipes.backends.job import JobState
from grpo_recipes.backends.local import Local
from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.store.files import write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.disk import full_disk_reason
from tests.support import runs
from tests.support.needs import program

FULL = "The disk is full"

pytestmark = pytest.mark.needs("bwrap")


class Disk:
    def __init__(self, path):
        self.path, self._filler = path, path / "filler"

    def leave(self, free_bytes):
        self.clear()
        self._filler.write_bytes(bytes(shutil.disk_usage(self.path).free - free_bytes))

    def clear(self):
        self._filler.unlink(missing_ok=True)


@pytest.fixture
def disk(tmp_path):
    """A tmpfs of 16 MiB, reached through the root of the child process that has mounted it."""
    (place := tmp_path / "disk").mkdir()
    mounts = ["--ro-bind", "/", "/", "--size", str(16 << 20), "--tmpfs", place]
    command = [program("bwrap"), *mounts, "--die-with-parent", "sh", "-c", "echo $$; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        yield Disk(Path(f"/proc/{int(owner.stdout.readline())}/root{place}"))


@pytest.fixture
def copied(finished, disk):
    return RunFolder(shutil.copytree(finished().path, disk.path / "run"))


def test_a_write_that_does_not_fit_leaves_the_old_file_and_nothing_else(disk):
    write_text(file := disk.path / "run/state", "old")
    disk.leave(4096)
    with pytest.raises(OSError) as caught:
        write_text(file, "new" * 9000)
    assert f"{FULL} ({file}: No space left on device)" in full_disk_reason(caught.value)
    assert runs.file_contents(file.parent) == {file: b"old"}


@pytest.mark.slow
def test_each_librarys_way_of_saying_it_is_known(disk, tiny_model):
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer

    weights, tokenizer = {"w": torch.zeros(9000)}, Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    disk.leave(0)
    for write in (
        lambda: torch.save(weights, disk.path / "a"),
        lambda: save_file(weights, disk.path / "b"),
        lambda: tokenizer.save(str(disk.path / "c")),
        lambda: shutil.copytree(tiny_model, disk.path / "d"),
    ):
        with pytest.raises(Exception) as caught:
            write()
        assert FULL in full_disk_reason(caught.value)
    assert full_disk_reason(PermissionError(13, "Permission denied")) is None


@pytest.mark.slow
def test_a_run_fails_with_the_cause_and_then_resumes_exactly(disk, toy, finished, cli):
    folder = RunFolder(disk.path / "run")
    command = [*toy, f"output_dir={folder.path}", "check.ignore=[disk]"]
    for free_bytes in (0, 76 << 10):  # No room for the lock, and then none for the rows.
        disk.leave(free_bytes)
        assert FULL in cli(*command, status=2)
    assert FULL in cli("status", folder.path, status=1)

    checkpoint = sum(4096 + file.stat().st_size for file in (finished().checkpoints / "checkpoint-9").iterdir())
    disk.leave((128 << 10) + checkpoint * 5 // 4)
    output = cli(*command, status=1)
    assert f"Failed: {FULL}" in output
    assert "Traceback" not in output
    assert folder.read_state()["checkpoint"] == 3
    disk.clear()
    cli("resume", folder.path)
    assert folder.read_state()["resumed_from_step"] == 3
    runs.assert_same_run(folder, finished())


@pytest.mark.slow
def test_a_finished_run_is_untouched_by_commands_that_find_no_room(disk, copied, finished, cli):
    before, target = runs.file_contents(copied.path), disk.path / "export"
    for free_bytes in (0, 8192):
        disk.leave(free_bytes)
        assert FULL in cli("resume", copied.path, "trainer.max_steps=13", "check.ignore=[disk]", status=2)
        assert FULL in cli("export", finished().path, target, status=2)
        assert FULL in cli("export", finished().path, target, "merge=false", status=2)
    disk.leave(0)
    assert FULL in cli("report", copied.path, status=2)
    assert FULL in cli("compare", copied.path, f"out={disk.path}/page.html", status=2)
    assert "Status: finished" in cli("status", copied.path)
    assert runs.file_contents(copied.path) == before
    assert sorted(path.name for path in disk.path.iterdir()) == ["filler", "run"]


@pytest.fixture
def job(copied, finished, monkeypatch):
    """Makes the copy a remote run whose model has not been fetched."""
    job = SimpleNamespace(stops=[], state=lambda: JobState("active", ""), new_lines=lambda: ["a line"])
    job.download_model = lambda target: shutil.copytree(finished().model, target, dirs_exist_ok=True)
    job.stop = lambda: job.stops.append(True)
    monkeypatch.setattr("grpo_recipes.backends.control.tracker_of", lambda folder: Tracker(folder, job, 0))
    shutil.rmtree(copied.model)
    copied.update_state(job={"name": "j", "where": "the job j", "token": "t"})
    return job


@pytest.mark.slow
def test_a_fetch_leaves_no_half_model_and_works_afterwards(disk, copied, job, finished, cli):
    disk.leave(16384)
    assert FULL in cli("fetch", copied.path, status=2)
    assert not list(copied.path.glob("*model*"))
    disk.clear()
    cli("fetch", copied.path)
    assert runs.weights(copied).keys() == runs.weights(finished()).keys()


@pytest.mark.slow
def test_a_job_can_still_be_stopped(disk, copied, job, cli):
    copied.update_state(status="running")
    disk.leave(0)
    assert FULL in cli("stop", copied.path, status=2)
    assert job.stops


@pytest.mark.slow
@pytest.mark.torchrun
def test_workers_can_print_although_the_log_cannot_grow(disk, copied, toy, monkeypatch):
    run = runs.compose(*toy, f"output_dir={copied.path}")
    worker = f"print(9999 * (99 * 'x' + chr(10))); open({str(copied.failure)!r}, 'x'); exit(1)"
    monkeypatch.setattr(Local, "_command", lambda *_: [sys.executable, "-c", worker])
    copied.update_state(status="running")
    copied.reserve_space()
    disk.leave(0)
    Local().launch(run)
    assert copied.result().status == "failed"
    assert FULL in copied.result().reason


def test_output_that_cannot_be_written_is_one_message(disk):
    disk.leave(0)
    with (disk.path / "out").open("w") as output:
        command = [sys.executable, "-m", "grpo_recipes", "--version"]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {FULL}")
    assert done.stderr.count("\n") == 1
