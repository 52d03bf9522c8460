"""Nothing that a person may still want is written over."""

import shutil

import pytest

from grpo_recipes.store.files import write_text
from grpo_recipes.store.folder import RunFolder

pytestmark = pytest.mark.slow


def test_every_result_is_kept_when_a_run_ends_at_one_step_again(finished, tmp_path):
    folder = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    for attempt in "abc":
        write_text(folder.model / "mark", attempt)
        folder.set_result_aside()
        assert not folder.model.exists()
    marks = {file.parts[-3]: file.read_text() for file in folder.path.glob("earlier/*/model/mark")}
    assert marks == {"step-12": "a", "step-12.2": "b", "step-12.3": "c"}


def test_a_run_that_was_copied_without_its_checkpoints_keeps_its_metrics(finished, cli, tmp_path, monkeypatch):
    folder = RunFolder(shutil.copytree(finished().path, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints")))
    folder.update_state(status="stopped")
    monkeypatch.setattr("grpo_recipes.backends.local.Local.launch", lambda *_: None)
    cli("resume", folder.path)
    assert not folder.read_metrics()
    assert (folder.path / "earlier/step-12/metrics.jsonl").read_bytes() == finished().metrics.read_bytes()


def test_compare_replaces_its_own_table_and_no_other(finished, cli, tmp_path):
    (table := tmp_path / "data.csv").write_text("question,answer\n")
    command = ["compare", finished().path, f"out={tmp_path / 'data.html'}"]
    assert f"{table} would be overwritten" in cli(*command, status=2)
    assert table.read_text() == "question,answer\n"
    table.unlink()
    cli(*command)
    cli(*command)
