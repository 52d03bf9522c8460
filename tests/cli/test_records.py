"""The standard output of `data` and `score` holds only their records."""

import json
import subprocess
import sys

import pytest

from tests.support import runs

NOISY = """
import atexit, ctypes, logging, os, subprocess, sys
from grpo_recipes import Example

print("noise on import")
logging.basicConfig(stream=sys.stdout)
atexit.register(print, "noise at exit")

def load():
    logging.warning("noise of a log")
    os.write(1, b"noise of a descriptor\\n")
    sys.__stdout__.write("noise of the first stream\\n")
    ctypes.CDLL(None).puts(b"noise of C")
    subprocess.run(["echo", "noise of a child"])
    yield Example("a", [{"role": "user", "content": "?"}], [{"name": "f"}], [])
"""


@pytest.mark.slow
@pytest.mark.parametrize("verb", [["data"], ["score", "completions=replies.jsonl"]], ids=["data", "score"])
def test_what_a_loader_prints_goes_to_standard_error(tmp_path, verb):
    (tmp_path / "noisy.py").write_text(NOISY)
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/noisy.yaml").write_text("_target_: noisy.load\n")
    runs.write_jsonl(tmp_path / "replies.jsonl", [{"id": "a", "completion": "No."}])
    command = [sys.executable, "-m", "grpo_recipes", *verb, "--config-dir=.", "dataset=noisy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ["a"]
    assert done.stderr.count("noise ") == 7
