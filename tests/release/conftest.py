import functools
import multiprocessing.forkserver
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from grpo_recipes.cli.main import run_command
from tests.release.support import work_offline
from tests.support import forking


def pytest_generate_tests(metafunc):
    """Each file names the releases whose runs it knows."""
    metafunc.parametrize("release", metafunc.module.RELEASES, indirect=True, scope="session")


@pytest.fixture(scope="session")
def release(request, tmp_path_factory):
    """All that one release wrote. Tests compare with it, and leave it as it is."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def copied_here(release, request, tmp_path, monkeypatch):
    """Each test works in its own copy, as on another machine, where the Hub's cache holds the tiny models."""
    if request.node.get_closest_marker("slow"):
        # It finds the modules to preload in the current folder, and serves all later tests too.
        multiprocessing.forkserver.ensure_running()
    work = shutil.copytree(release, tmp_path / "work")
    monkeypatch.chdir(work)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(work / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_CACHE", str(work / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(forking, "start", functools.partial(forking.start, work_offline, str(work / "hub")))
    yield
    for module in Path(work, "mine").glob("*.py"):
        sys.modules.pop(module.stem, None)


@pytest.fixture
def cli(capsys):
    """Runs a command exactly as it is given, checks its exit status and returns all that it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = run_command(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert actual == status, output
        return output

    return run
