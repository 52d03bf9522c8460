"""Tests that lack something, under the plugin."""

import re
import subprocess
import sys

import pytest

from tests.support.sandbox import ROOT

TESTS = """
import pytest
from tests.support import needs

@pytest.fixture(scope="session")
def started():
    raise RuntimeError

@pytest.fixture
def hesitant():
    pytest.skip()

@pytest.mark.needs("gcc")
def test_lacking(started): pass

def test_undeclared(): needs.program("gcc")

def test_late(): pytest.skip()

def test_late_fixture(hesitant): pass

@pytest.mark.skipif(True, reason="")
def test_skipif(): pass

@pytest.mark.gpu
def test_gpu(): pass

@pytest.mark.needs("etcd")
def test_cluster(): pass
"""
MISTAKES = {"undeclared": "FAILED", "late": "FAILED", "late_fixture": "ERROR"}


def outcomes(folder, *options):
    """On a machine without any program."""
    (folder / "test_some.py").write_text(TESTS)
    plugins = ["--disable-plugin-autoload", "-p", "tests.support.needs", "-o", f"pythonpath={ROOT}"]
    command = [sys.executable, "-m", "pytest", "-v", *plugins, *options]
    output = subprocess.run(command, cwd=folder, env={"PATH": str(folder)}, capture_output=True, text=True).stdout
    return dict(re.findall(r"^test_some.py::test_(\w+) ([A-Z]+)", output, re.MULTILINE))


@pytest.mark.parametrize(
    ("allowed", "lacking", "skipif"),
    [("all", "SKIPPED", "SKIPPED"), ("needs", "SKIPPED", "ERROR"), ("none", "ERROR", "ERROR")],
)
def test_a_test_skips_before_it_starts_or_not_at_all(tmp_path, allowed, lacking, skipif):
    expected = MISTAKES | {"lacking": lacking, "skipif": skipif, "gpu": "SKIPPED"}
    assert outcomes(tmp_path, f"--allow-skips={allowed}") == expected


@pytest.mark.parametrize("option", ["--integration", "test_some.py"])
def test_an_integration_test_runs_with_the_flag_or_when_its_file_is_named(tmp_path, option):
    assert "cluster" in outcomes(tmp_path, option)
