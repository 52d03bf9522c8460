import json
import shutil
import subprocess
import sys

import pytest

from grpo_recipes.cli.main import run_command
from tests.support.runs import write_jsonl

CALL = {"name": "f", "arguments": {"a": 1}}
ROW = {"query": "Go.", "tools": [{"name": "f"}], "answers": [CALL]}


@pytest.fixture
def files(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [ROW, ROW | {"answers": [CALL, CALL]}])
    ids = [0, "0", "1", "nine"]
    texts = [f"<tool_call>{json.dumps(CALL)}</tool_call>", "No.", "", ""]
    rows = [{"id": row_id, "completion": text} for row_id, text in zip(ids, texts, strict=True)]
    return f"dataset.path={data}", f"completions={write_jsonl(tmp_path / 'completions.jsonl', rows)}"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_data_prints_examples_and_counts_apart(files, capsys):
    assert run_command(["data", files[0], "dataset.single_call=true"]) == 0
    output = capsys.readouterr()
    (example,) = json_lines(output.out)
    assert list(example) == ["id", "messages", "tools", "answer"]
    assert example["answer"] == [CALL]
    assert "kept 1" in output.err
    assert "1 not exactly one call" in output.err


def test_score_answers_every_line_in_order(files, capsys):
    assert run_command(["score", *files, "dataset.single_call=true"]) == 0
    right, wrong, dropped, unknown = json_lines(capsys.readouterr().out)
    assert right == {"id": "0", "correct": True, "reward": 1.5, "rewards": {"tool_call_reward": 1, "format_reward": 1}}
    assert (wrong["correct"], dropped["correct"], unknown["correct"]) == (False, None, None)
    assert "not exactly one call" in dropped["error"]
    assert "unknown id" in unknown["error"]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["--cfg", "job"], ["data", 0], ["score", 0, 1], ["report", 2], ["compare", 2, 3]], ids=str
)
def test_light_commands_start_without_torch(files, finished, tmp_path, arguments):
    files = (*files, shutil.copytree(finished().path, tmp_path / "run"), f"out={tmp_path}/page.html")
    arguments = [files[word] if isinstance(word, int) else word for word in arguments]
    command = [sys.executable, "-X", "importtime", "-m", "grpo_recipes", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout
    assert "hydra" in imported
    assert not imported & {"torch", "transformers"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chek"], "Did you mean check?"),
        (["score"], "completions=FILE"),
        (["data", "seed", "=", "1"], "seed: not KEY=VALUE"),
        (["--cfg", "job", "sed=1"], "Did you mean seed?"),
        (["--config-dir", "nowhere"], "no such folder"),
        (["eval", "nowhere"], "not a training run's folder"),
        (["dataset=builtin", "model.id=./nowhere"], "no such folder"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert run_command(arguments) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tiny_model, monkeypatch, capsys):
    monkeypatch.setattr("grpo_recipes.core.errors.find_spec", lambda name: None)
    assert run_command(["check", "dataset=builtin", f"model.id={tiny_model}", "strategy=zero3"]) == 2
    assert "Install the extra `deepspeed`" in capsys.readouterr().err
