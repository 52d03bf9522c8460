import resource
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
import torch

from grpo_recipes.system import busy_cores
from grpo_recipes.system.host import OWN_WAITING
from tests.support import runs

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has GNU's OpenMP and tells of waiting.")


@pytest.fixture
def two_threads(monkeypatch):
    for name in OWN_WAITING:
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def test_spinning_ends_at_the_first_busy_look_and_returns_after_two_calm_ones(monkeypatch):
    short, seen = [], []

    @contextmanager
    def short_spin():
        short.append(True)
        yield
        short.pop()

    def looks():
        for look in "..b.b...b":
            yield look == "b"
            seen.append("s" if short else ".")

    monkeypatch.setattr(busy_cores, "short_spin", short_spin)
    busy_cores._watch(looks())
    assert "".join(seen) == "..ssss..s"


@on_linux
def test_with_idle_teams_openmp_sleeps_between_operations_and_gives_the_same_sums(two_threads):
    values = torch.rand(1 << 17)
    expected, earlier = values.sum(), threads()
    with busy_cores.short_spin():
        runs.wait_until(lambda: len(threads() - earlier) >= 2 * busy_cores.usable_cores())
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(400):
            assert values.sum() == expected
            sum(range(10_000))  # Far less than OpenMP's usual spin.
        assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > 200
    runs.wait_until(lambda: threads() <= earlier)


@on_linux
def test_a_program_on_the_same_core_is_noticed(two_threads, monkeypatch):
    noticed = threading.Event()
    monkeypatch.setattr(busy_cores, "_await_calm", lambda looks: noticed.set())
    me = psutil.Process()
    cores = me.cpu_affinity()
    me.cpu_affinity(cores[:1])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as program:
        try:
            with busy_cores.yielding_to_other_programs():
                runs.wait_until(lambda: sum(range(10**7)) and noticed.is_set(), pause=0)
        finally:
            program.kill()
            me.cpu_affinity(cores)


@pytest.mark.parametrize("name", [None, *sorted(OWN_WAITING)])
def test_a_persons_own_setting_is_left_alone(two_threads, monkeypatch, name):
    if name:
        monkeypatch.setenv(name, "1")
    before = set(threading.enumerate())
    with busy_cores.yielding_to_other_programs():
        assert len(set(threading.enumerate()) - before) == (0 if name else 1)
