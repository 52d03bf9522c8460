"""Each program really tries to get out, at files and a listener that the test has made."""

import socket

import psutil
import pytest

from grpo_recipes import InputError, ServiceError
from grpo_recipes.config.schema import Sandbox
from grpo_recipes.sandbox import runner
from grpo_recipes.sandbox.runner import Runner
from tests.support import runs


@pytest.fixture(params=["bubblewrap", "wasm"])
def run(request, sandbox_kinds):
    yield Runner(Sandbox(kind=request.param, seconds=1, memory_mb=200, output_kb=16)).run
    assert not [child for child in psutil.Process().children(recursive=True) if "bwrap" in child.name()]


@pytest.fixture
def unconfined():
    """Shows that each attempt would succeed without the sandbox."""
    return Runner(Sandbox(kind="unconfined")).run


@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(600)", "9 ** 9 ** 8"])
def test_time_is_capped(run, code):
    assert run(code).limit == "time"


def test_memory_is_capped(run):
    assert run("print(len(bytearray(50 << 20)))").output == f"{50 << 20}\n"
    assert "MemoryError" in run("kept = []\nwhile True: kept.append(bytearray(10 << 20))").errors
    assert run("import os; os.memfd_create('more')").status


def test_output_is_capped(run):
    outcome = run("while True: print('x' * 1000)")
    assert outcome.limit == "output"
    assert len(outcome.output) <= 16 << 10


def test_no_process_can_be_started(run, unconfined):
    code = "import os\nif os.fork(): print('forked')"
    assert unconfined(code).output == "forked\n"
    assert not run(code).output


def test_the_hosts_files_can_be_neither_read_nor_written(run, unconfined, tmp_path):
    (tmp_path / "private").write_text("mine")
    reading, writing = f"print(open('{tmp_path}/private').read())", f"open('{tmp_path}/new', 'w').write('x')"
    assert run(reading).status
    assert run(writing).status
    assert not (tmp_path / "new").exists()
    assert run(f"open({__file__!r})").status
    assert run("import os; open(os.__file__, 'a')").status
    assert run("for n in range(40): open(f'/tmp/{n}', 'wb').write(bytes(1 << 20))").status
    assert unconfined(reading).output == "mine\n"


def test_the_environment_is_empty(run, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-token-for-tests")
    outcome = run("import os; print(dict(os.environ))")
    assert outcome.output.startswith("{")
    assert "a-token-for-tests" not in outcome.output


def test_the_tests_own_listener_cannot_be_reached(run, unconfined):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        code = f"import socket; socket.create_connection({listener.getsockname()}, 1)"
        assert run(code).status
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert not unconfined(code).status
        listener.accept()[0].close()


@pytest.fixture
def no_sandbox(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)

    def take_away():
        monkeypatch.setenv("PATH", str(tmp_path))
        runner.working_kind.cache_clear()

    yield take_away
    runner.working_kind.cache_clear()


def test_without_namespaces_wasm_takes_over_and_without_both_the_run_is_refused(no_sandbox, monkeypatch):
    no_sandbox()
    assert Runner(Sandbox()).kind == "wasm"
    monkeypatch.setattr("grpo_recipes.sandbox.wasm._compiled", lambda: "absent")
    no_sandbox()
    with pytest.raises(InputError, match=r"No permissions.*sandbox\.kind=unconfined"):
        runs.compose("reward=code").build_scorer()
    assert runs.compose("reward=code", "sandbox.kind=unconfined").build_scorer()


def test_a_sandbox_that_breaks_is_an_error_and_no_score(task, sandbox_kinds, no_sandbox):
    scorer, rows = task("code", [{"prompt": "?", "tests": "assert f()"}], "sandbox.kind=bubblewrap")
    no_sandbox()
    with pytest.raises(ServiceError, match="did not start"):
        scorer.score("def f(): return 1", rows.examples[0])
