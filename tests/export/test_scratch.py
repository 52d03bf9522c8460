"""An export that is killed leaves nothing behind for long."""

import os
import signal

import psutil
import pytest

from tests.support import runs

HOLDS = """import pathlib, sys, time
pathlib.Path(sys.argv[0]).with_name("started").touch()
time.sleep(600)
"""


@pytest.fixture
def held_export(finished, tmp_path):
    """It waits for its converter, with the weights already in its scratch folder."""
    (tmp_path / "convert_hf_to_gguf.py").write_text(HOLDS)
    arguments = "export", finished().path, tmp_path / "out/model", "format=gguf", f"converter={tmp_path}"
    process = runs.start_command(*map(str, arguments))
    runs.wait_until((tmp_path / "started").exists, process)
    children = psutil.Process(process.pid).children(recursive=True)
    yield process
    for child in filter(runs.is_alive, children):
        child.kill()


def test_sigterm_cleans_up(held_export, tmp_path):
    os.kill(held_export.pid, signal.SIGTERM)
    assert held_export.wait() != 0
    assert not list((tmp_path / "out").iterdir())


def test_after_sigkill_the_next_export_cleans_up(held_export, finished, cli, tmp_path):
    (scratch,) = (tmp_path / "out").iterdir()
    (tmp_path / "out/.mine").mkdir()
    cli("export", finished().path, tmp_path / "out/meanwhile")
    assert list(scratch.rglob("*.safetensors"))
    os.kill(held_export.pid, signal.SIGKILL)
    held_export.wait()
    cli("export", finished().path, tmp_path / "out/later")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".mine", "meanwhile", "later"}
