"""The tutorial's log, server and settings fit each other. Its training is too long for a test."""

import itertools
import json
import subprocess
import sys

import pytest

from grpo_recipes import compose
from tests.support.sandbox import ROOT

FOLDER = ROOT / "docs/tutorial"


def test_the_page_shows_the_settings_as_they_are():
    assert (FOLDER / "experiment/shop.yaml").read_text() in (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_each_well_rated_conversation_of_the_log_can_be_played_on_the_server(tmp_path, monkeypatch):
    with subprocess.Popen([sys.executable, FOLDER / "make_log.py"], stdout=subprocess.PIPE) as script:
        lines = list(itertools.islice(script.stdout, 80))
        script.kill()
    (tmp_path / "log.jsonl").write_bytes(b"".join(lines))
    monkeypatch.chdir(ROOT)
    examples = (
        compose("experiment=shop", f"dataset.path={tmp_path}/log.jsonl", config_dir=FOLDER).load_examples().examples
    )
    well_rated = [str(number) for number, line in enumerate(lines) if json.loads(line)["rating"] > 2]
    assert len(well_rated) < len(lines)
    assert [example.id for example in examples] == well_rated
    assert any(example.answer["changes"] for example in examples)
