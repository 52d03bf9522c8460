"""Hung tests, under the plugin and xdist."""

import subprocess
import sys

import psutil
import pytest

from tests.support import runs
from tests.support.sandbox import ROOT

HUNG = """
import signal, subprocess, time
from pathlib import Path
import pytest

def start(name):
    child = subprocess.Popen(["sh", "-c", f"sleep 900 & echo $$ $! >{name}.pids; wait"], start_new_session=True)
    while not Path(f"{name}.pids").exists():
        time.sleep(0.01)
    return child

def test_leaves_its_child():
    start("left")
    time.sleep(900)

def test_waits_for_its_child():
    with start("awaited"):
        time.sleep(900)

def test_never_sees_the_signal():
    start("deaf")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    time.sleep(900)

def test_hangs_after_failing(request):
    request.addfinalizer(lambda: time.sleep(900))
    start("teardown")
    assert False

def test_the_rest_still_runs():
    pass
"""


@pytest.mark.slow
def test_a_hung_test_ends_and_so_do_its_children(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)  # It may hold options that only our own plugins know.
    (tmp_path / "test_hung.py").write_text(HUNG)
    plugins = ["--disable-plugin-autoload", "-p", "xdist", "-p", "timeout", "-p", "tests.support.time_limit"]
    options = ["-o", f"pythonpath={ROOT}", "--timeout=5", "--numprocesses=2", "--dist=loadgroup", "-rA"]
    command = [sys.executable, "-m", "pytest", *plugins, *options]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for name in ("leaves_its_child", "waits_for_its_child", "never_sees_the_signal", "hangs_after_failing"):
        assert f"FAILED test_hung.py::test_{name}" in output
    assert "PASSED test_hung.py::test_the_rest_still_runs" in output
    pids = {int(pid) for file in tmp_path.glob("*.pids") for pid in file.read_text().split()}
    assert len(pids) == 8
    runs.wait_until(lambda: not any(p.pid in pids and runs.is_alive(p) for p in psutil.process_iter()), seconds=30)
