"""A pytest plugin that skips a test before it starts if this machine lacks what it needs.

A test declares that with `@pytest.mark.needs(...)`, or by using a fixture that `FIXTURE_NEEDS` lists. A test that uses
something undeclared, or skips once it has started, fails on every machine, and not only on a newcomer's.

PYTEST_DONT_REWRITE, since conftest.py imports this before it is a plugin.
"""

import ctypes
import functools
import os
import shutil
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
SLURM = ("munged", "slurmctld", "slurmd", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
KUBERNETES = ("etcd", "kube-apiserver", "openssl")
SERVERS = ("llama-server", "llama-quantize", "ollama", "crane")
PROGRAMS = ("bwrap", "chromium", "gcc", *SLURM, *KUBERNETES, *SERVERS)
FIXTURE_NEEDS = {
    "shared_data": ("shared",),
    "sandbox_kinds": ("bwrap",),
    "browser": ("chromium",),
    "api_server": ("bwrap", *KUBERNETES),
}
MARKER_NEEDS = {"gpu": ("gpu",), "forked_jobs": ("bwrap",)}
# Whatever needs one of these is an integration test.
_INTEGRATION = {"root", *SLURM, *KUBERNETES, *SERVERS}
_declared = set()


def use(need):
    assert need in _declared, f'this test uses {need}, so mark it @pytest.mark.needs("{need}")'


def program(name):
    use(name)
    return shutil.which(name)


def _succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def _loads(library):
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


_CHECKS = {name: (f"the program {name} on the PATH", functools.partial(shutil.which, name)) for name in PROGRAMS} | {
    "bwrap": (
        "the program bwrap on the PATH, and the right to make a user namespace",
        lambda: _succeeds("bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/", "true"),
    ),
    "root": ("the right to make a network namespace, which root has", lambda: _succeeds("unshare", "--net", "true")),
    "shared": ("the public data in ../shared", (SHARED / "data").is_dir),
    "libseccomp": ("the system library libseccomp", lambda: _loads("libseccomp.so.2")),
    "headers": ("Python's C headers", Path(sysconfig.get_path("include"), "Python.h").is_file),
    "gpu": ("a GPU: run GRPO_RECIPES_TEST_GPU=1 scripts/test -m gpu", lambda: os.environ.get("GRPO_RECIPES_TEST_GPU")),
}


@functools.cache
def _is_present(need):
    return bool(_CHECKS[need][1]())


def _needs_of(item):
    needs = {need for name in item.fixturenames for need in FIXTURE_NEEDS.get(name, ())}
    for marker in item.iter_markers():
        needs.update(marker.args if marker.name == "needs" else MARKER_NEEDS.get(marker.name, ()))
    return needs


def pytest_addoption(parser):
    parser.addoption("--integration", action="store_true", help="also run the cluster, replay and serving tests")
    parser.addoption(
        "--allow-skips",
        choices=("all", "needs", "none"),
        default="all",
        help="which skips do not fail: all, only those for a lacking need, or none but those for a GPU",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", f"needs(*names): skips without these, which are among {', '.join(_CHECKS)}")
    config.addinivalue_line("markers", "integration: a cluster, replay or serving test, which needs --integration")
    config.addinivalue_line("markers", "oldest_torch: CI also runs it on the oldest torch that we allow")


def pytest_report_header(config):
    if not config.getoption("integration"):
        return "Without --integration, the cluster, replay and serving tests run only if their file is named."


def pytest_itemcollected(item):
    """Adds the markers by which `-m` selects."""
    needs = _needs_of(item)
    if unknown := needs - _CHECKS.keys():
        raise pytest.UsageError(f"{item.nodeid} needs {', '.join(unknown)}, which {__file__} does not know")
    if needs:
        item.add_marker("needs")
    if needs & _INTEGRATION or item.get_closest_marker("forked_jobs"):
        item.add_marker("integration")


def pytest_collection_modifyitems(session, config, items):
    if config.getoption("integration"):
        return
    kept, left_out = [], []
    for item in items:
        is_wanted = session.isinitpath(item.path) or not item.get_closest_marker("integration")
        (kept if is_wanted else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """Runs before the test's fixtures and its `skipif` markers."""
    needs, allowed = _needs_of(item), item.config.getoption("allow_skips")
    _declared.clear()
    _declared.update(needs)
    lacking = sorted(need for need in needs if not _is_present(need))
    for need in lacking:
        item.add_marker(pytest.mark.skip(reason=f"needs {_CHECKS[need][0]}"))
    try:
        return (yield)
    except pytest.skip.Exception as skip:
        if allowed == "all" or "gpu" in lacking or (allowed == "needs" and lacking):
            raise
        pytest.fail(f"--allow-skips={allowed} forbids this skip: {skip.msg}", pytrace=False)


@contextmanager
def _no_skip():
    try:
        yield
    except pytest.skip.Exception as skip:
        pytest.fail(f"the test skipped after it had started ({skip.msg}). Use the marker `needs` or `skipif`.")


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup():
    with _no_skip():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _no_skip():
        return (yield)
