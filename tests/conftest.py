import logging
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from grpo_recipes.backends.local import Local
from grpo_recipes.cli.main import run_command
from grpo_recipes.reports import run_report
from grpo_recipes.reports.charts import run_charts
from grpo_recipes.store.folder import RunFolder
from tests.support import forking, models, needs, runs, sandbox
from tests.support.guard import sitecustomize as guard

pytest_plugins = ["tests.support.needs", "tests.support.pace", "tests.support.time_limit"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

os.environ["PYTHONPATH"] = str(Path(guard.__file__).parent)
sys.path.append(os.environ["PYTHONPATH"])
_may_download, _reached = [], []


def _only_loopback(event, arguments):
    host = event in guard.EVENTS and guard.outside_host(event, arguments)
    if host and (not _may_download or "amazonaws" in host or host.startswith("169.254.")):
        _reached.append(host)
        raise OSError(f"tests may not reach {host}")


sys.addaudithook(_only_loopback)


@pytest.fixture(autouse=True)
def stays_on_loopback():
    """A library may swallow the error, so the attempt itself fails the test."""
    yield
    reached, _reached[:] = list(_reached), []
    assert not reached


@pytest.fixture(scope="session", autouse=True)
def real_launch():
    """Forks the workers of all runs, also of those that a module's fixture trains, and yields what it has replaced."""
    launch = Local.launch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Local, "launch", forking.launch)
        yield launch


@pytest.fixture(autouse=True)
def processes_by_marker(request, monkeypatch, real_launch):
    markers = {marker.name for marker in request.node.iter_markers()}
    if markers & {"gpu", "torchrun"}:
        monkeypatch.setattr(Local, "launch", real_launch)
    monkeypatch.setattr(sandbox.Container, "forks_torchrun", "forked_jobs" in markers)


@pytest.fixture(autouse=True)
def few_charts(request, monkeypatch):
    """Drawing takes a third of a toy run's time, so the report of a run that simply finished goes without."""

    def unless_finished(record):
        charts = run_charts(record)
        return [] if record.state["status"] == "finished" else charts

    if request.path.parent.name != "reports" and request.path.parts[-2:] != ("release", "test_verbs.py"):
        monkeypatch.setattr(run_report, "run_charts", unless_finished)


@pytest.fixture(autouse=True)
def restores_logging():
    """Some libraries give the root logger a handler for this test's captured stream, which is closed afterwards."""
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    logging.root.handlers = [each for each in logging.root.handlers if type(each).__module__.startswith("_pytest")]


@pytest.fixture
def downloads():
    _may_download.append(True)
    yield
    _may_download.clear()


@pytest.fixture(scope="session")
def shared_data():
    needs.use("shared")
    return needs.SHARED / "data"


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """The same one for all of pytest's workers."""
    root = tmp_path_factory.getbasetemp()
    return root.parent if "PYTEST_XDIST_WORKER" in os.environ else root


@pytest.fixture(scope="session")
def sandbox_kinds():
    needs.use("bwrap")


@pytest.fixture(scope="session")
def bfcl_package():
    assert find_spec("bfcl_eval"), "needs the package bfcl-eval: run scripts/setup bfcl"


@pytest.fixture(scope="session")
def tiny_models(common_folder):
    root = common_folder / "models"
    with FileLock(f"{root}.lock"):
        for family in models.FAMILIES if not root.exists() else ():
            models.write_model(root / family, family)
    return {family: root / family for family in models.FAMILIES}


@pytest.fixture(scope="session")
def tiny_model(tiny_models):
    return tiny_models["llama"]


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status and returns all that it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = run_command([f"--config-dir={models.CONFIG_DIR}", *map(str, arguments)])
        output = capsys.readouterr()
        assert actual == status, output.out + output.err
        return output.out + output.err

    return run


@pytest.fixture
def toy(tiny_model, tmp_path):
    """Overrides for the toy task, in which a tiny random model learns to say one word."""
    return [f"model.id={tiny_model}", f"output_dir={tmp_path / 'run'}", *models.TOY]


@pytest.fixture(scope="session")
def finished(tiny_model, common_folder):
    """Trains the toy task once for each list of overrides. Tests must leave the result as it is."""

    def train(*overrides):
        folder = RunFolder(common_folder / "-".join(["finished", *overrides]).replace("=", "_"))
        with FileLock(f"{folder.path}.lock"), pytest.MonkeyPatch.context() as patch:
            patch.setattr(run_report, "run_charts", run_charts)
            if not folder.state.exists():
                runs.train(f"model.id={tiny_model}", f"output_dir={folder.path}", *models.TOY, *overrides)
        assert folder.read_state()["status"] == "finished"
        return folder

    return train
