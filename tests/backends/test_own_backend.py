"""The backend of docs/extending.md, exactly as it is printed there."""

import os
import re
import shutil
import sys
from contextlib import suppress

import psutil
import pytest

from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs
from tests.support.models import CONFIG_DIR
from tests.support.sandbox import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def detached(tmp_path, monkeypatch):
    shutil.copytree(CONFIG_DIR, tmp_path / "mine")
    page = (ROOT / "docs/extending.md").read_text()
    for name, text in re.findall(r"```\w+\n# (mine/\S*detached\S*)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    own = {"PIP_NO_INDEX": 1, "HOME": tmp_path, "TMPDIR": tmp_path}
    yield [
        *("--config-dir=mine", "backend=detached", "backend.poll_seconds=0.1"),
        *(f"backend.env.{name}={value}" for name, value in own.items()),
    ]
    sys.modules.pop("detached", None)
    for file in tmp_path.glob("jobs/*/*/pid"):
        if not file.with_name("status").exists():
            with suppress(psutil.NoSuchProcess):
                first = psutil.Process(int(file.read_text()))
                for process in (*first.children(recursive=True), first):
                    process.kill()


def test_a_sweep_on_it_is_followed_stopped_resumed_and_fetched(detached, cli, toy, finished, tmp_path):
    sweep = ["-m", *toy, *detached, "seed=range(42,43)", "eval.validation_size=0"]
    assert "1 submitted" in cli(*sweep, "backend.wait=false", "backend.env.TOY_PAUSE=0.05")
    (folder,) = SweepFolder(tmp_path / "run").runs()
    runs.wait_until(lambda: "step 1: reward" in cli("logs", folder.path) or not folder.is_unfinished())
    assert "Status: running" in cli("status", folder.path)
    assert "Stopped: interrupted by SIGTERM" in cli("stop", folder.path)
    saved = folder.read_state()["checkpoint"]
    assert 0 < saved < 12

    assert "1 finished" in cli(*sweep)
    cli("fetch", folder.path)
    assert folder.read_state()["resumed_from_step"] == saved
    os.chdir(ROOT)
    runs.assert_same_run(folder, finished())


def test_a_job_on_it_is_tested_on_the_last_runs_rows_and_misses_its_gate(detached, cli, toy, folder, finished):
    unlearns = "reward.terms.share.weight=-1", "check.ignore=[rewards]", "dataset.split_seed=1"
    printed = cli(*toy, *detached, f"model.id={finished().path}", *unlearns, "eval.no_worse=true", status=4)
    assert "Regressed on the 15 test rows of earlier runs" in printed
    assert folder.read_evaluation()["earlier"]["before"]["correct"] == finished().read_evaluation()["after"]["correct"]
    cli("status", folder.path, status=4)


def test_its_failed_job_is_read_from_another_folder_without_the_config_dir(detached, cli, toy, folder, tmp_path):
    assert "PAYLOAD/code/start.sh" in cli(*toy, *detached, "backend.dry_run=true")
    cli(*toy, *detached, "backend.requirements=[absent-package]", status=1)
    assert folder.result().reason == "exit status 1"
    assert "absent-package" in folder.read_log()
    folder.update_state(status="submitted")
    del sys.modules["detached"]
    sys.path[:] = [path for path in sys.path if not path.startswith(str(tmp_path))]
    os.chdir(folder.path)
    assert "Failed: exit status 1" in cli("status", folder.path, status=1)


def test_a_trial_on_it_that_cannot_install_says_so(detached, cli, toy):
    output = cli("check", "trial=true", *toy, *detached, "backend.requirements=[absent-package]", status=1)
    assert "absent-package" in output
    assert "failed while starting the job and installing its packages" in output


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("submission.record(", "return (", "must call submission.record"),
    ],
)
def test_a_backend_that_leaves_something_out_is_told_what(detached, cli, toy, tmp_path, old, new, said):
    source = tmp_path / "mine/detached.py"
    source.write_text(source.read_text().replace(old, new))
    assert said in cli(*toy, *detached, status=2)
