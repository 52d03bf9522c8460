"""With --json, standard output is one document, however the command ends."""

import json
import subprocess
import sys

import pytest

from grpo_recipes.cli import verbs
from grpo_recipes.cli.main import run_command
from grpo_recipes.core.errors import ServiceError
from tests.cli.test_records import NOISY
from tests.support.chat_server import serving

KEY = "hunter2-and-more"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["status"], "needs a run's folder"),
        (["status", "nowhere"], "has no run.json"),
        (["compare", "nowhere", "--jsno"], "unrecognized arguments: --jsno"),
        (["eval", "sed=1"], "Did you mean seed?"),
        (["chek"], "Did you mean check?"),
        (["check", "--cfg", "job"], "--json goes with"),
        (["export", "a", "b"], "--json goes with"),
        (["-m", "seed=1,2"], "--json goes with"),
    ],
)
def test_bad_input_is_a_document_too(capsys, arguments, said):
    assert run_command([*arguments, "--json"]) == 2
    output = capsys.readouterr()
    document = json.loads(output.out)
    assert (document["exit_status"], document["warnings"]) == (2, [])
    assert said in document["errors"][0]
    assert said in output.err


@pytest.mark.parametrize(
    ("error", "status"), [(ServiceError(KEY), 1), (KeyError(KEY), 1), (SystemExit(0), 1), (KeyboardInterrupt(), 130)]
)
def test_so_is_any_other_ending_and_it_holds_no_key(capsys, monkeypatch, error, status):
    def fails(command):
        print("half a plan")
        raise error

    monkeypatch.setenv("MY_API_KEY", KEY)
    monkeypatch.setitem(verbs.VERBS, "check", fails)
    assert run_command(["check", "--json"]) == status
    output = capsys.readouterr()
    document = json.loads(output.out)
    assert (document["exit_status"], len(document["errors"])) == (status, 1)
    assert "half a plan" in output.err
    assert KEY not in output.out + output.err


@pytest.mark.slow
def test_what_a_loader_prints_in_a_real_process_stays_out_of_it(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/noisy.yaml").write_text("_target_: noisy.load\n")
    with serving(lambda request: {"content": "No."}) as server:
        settings = ["--config-dir=.", "dataset=noisy", "eval.size=1", server.setting, "eval.min_accuracy=1"]
        command = [sys.executable, "-m", "grpo_recipes", "eval", "--json", *settings]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    document = json.loads(done.stdout)
    assert (done.returncode, document["evaluation"]["after"]["correct"], document["gate"]["passed"]) == (0, 1, True)
    assert done.stderr.count("noise ") == 7
