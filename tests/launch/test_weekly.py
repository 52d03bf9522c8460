"""Real runs that continue each other, with the gate and --json."""

import json
import shutil

import pytest

from grpo_recipes.backends.remote.payload import lay_out_payload
from grpo_recipes.cli.main import run_command
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs
from tests.support.models import CONFIG_DIR

pytestmark = pytest.mark.slow
# The log holds last week's rows again, and is split in another way.
NEXT_WEEK = ("dataset.split_seed=1", "dataset.train_size=null")


@pytest.fixture
def as_json(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        actual = run_command([f"--config-dir={CONFIG_DIR}", "--json", *map(str, arguments)])
        output = capsys.readouterr()
        document = json.loads(output.out)
        assert actual == document["exit_status"] == status, output.err
        return document

    return run


@pytest.fixture
def copy(finished, tmp_path):
    return RunFolder(shutil.copytree(finished().path, tmp_path / "copy"))


def ids(folder, split):
    return {row.example.id for row in folder.read_split(split)}


def test_a_week_that_unlearns_the_task_says_so_first_and_misses_the_gate(finished, toy, cli, as_json, tmp_path):
    first, second = finished(), RunFolder(tmp_path / "run")
    term = next(iter(runs.stored_settings(first)["reward"]["terms"]))
    unlearns = f"reward.terms.{term}.weight=-1", "check.ignore=[rewards]", "eval.validation_size=4"
    command = *toy, f"model.id={first.path}", *NEXT_WEEK, *unlearns, "eval.no_worse=true"
    printed = cli(*command, status=4)
    assert "Earlier   15 test rows of earlier runs" in printed
    assert printed.index("Regressed on the 15 test rows of earlier runs") < printed.index("The model got worse")
    assert ids(second, "earlier") == ids(first, "test")
    assert not ids(first, "test") & (ids(second, "train") | ids(second, "validation"))
    evaluation = second.read_evaluation()
    assert evaluation["earlier"]["before"]["correct"] == first.read_evaluation()["after"]["correct"]
    assert (evaluation["n"], evaluation["validation"]["n"]) == (15, 4)
    assert "Regressed on the 15" in second.report.read_text()

    assert "finished already" in cli(*command, status=4)
    assert "Gate: missed" in cli("logs", second.path, "-f", status=4)
    assert as_json("status", second.path, status=4)["gate"]["passed"] is False
    assert as_json("eval", second.path, status=4)["evaluation"]["earlier"]["gain"] == evaluation["earlier"]["gain"]

    third = checked_plan(runs.compose(*toy, f"model.id={second.path}", f"output_dir={tmp_path}/3", "eval.size=0"))
    tested = ids(first, "test") | ids(second, "test")
    assert sorted(row.example.id for row in third.data.splits["earlier"]) == sorted(tested)

    # No job could make these rows again from the dataset.
    job = {"node": "grpo_recipes.worker.remote:Node", "token": "0"}
    lay_out_payload(tmp_path / "payload", runs.compose(*command), job, [], [], [], with_data=False)
    assert ids(RunFolder(tmp_path / "payload/train"), "earlier") == ids(first, "test")


def test_rows_that_cannot_be_tested_again_are_named(copy, toy, as_json):
    command = "check", *toy, f"model.id={copy.path}", *NEXT_WEEK
    assert as_json(*command)["rows"]["earlier"] == 15
    assert "earlier" not in as_json(*command, "eval.earlier=false")["rows"]
    other_judge = "reward.judge._target_=toy_task.any_call", "check.ignore=[rewards]"
    assert "they were judged by" in " ".join(as_json(*command, *other_judge)["warnings"])
    pseudonymized = as_json(*command, "dataset.pseudonymize=true")
    assert "earlier" not in pseudonymized["rows"]
    assert "they hold the personal data" in " ".join(pseudonymized["warnings"])
    copy.split("test").unlink()
    assert "test.jsonl is missing" in " ".join(as_json(*command)["warnings"])
    assert "test.jsonl is missing" in as_json(*command, "eval.no_worse=true", status=2)["errors"][0]


def test_a_finished_run_takes_a_new_gate_and_keeps_it(copy, as_json):
    evaluation = copy.read_evaluation()
    evaluation["after"] |= {"accuracy": 0.8, "correct": 12}
    copy.evaluation.write_text(json.dumps(evaluation))
    assert as_json("status", copy.path)["gate"] is None
    assert "12 of 15" in as_json("resume", copy.path, "eval.min_accuracy=0.9", status=4)["gate"]["reasons"][0]
    as_json("status", copy.path, status=4)
    assert as_json("resume", copy.path, "eval.min_accuracy=0.8")["gate"]["passed"]
    copy.evaluation.unlink()
    assert "cannot be judged" in as_json("status", copy.path, status=4)["gate"]["reasons"][0]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["eval.size=0", "eval.no_worse=true"], "without test rows"),
        (["reward.measure=reward", "eval.min_accuracy=0.5"], "measures a mean reward"),
        (["eval", "eval.no_worse=true"], "needs a model to compare with"),
        (["eval.min_accuracy=90"], "eval.min_accuracy"),
    ],
)
def test_a_gate_that_could_not_be_judged_is_refused_before_the_run(toy, as_json, tmp_path, arguments, said):
    assert said in " ".join(as_json(*arguments, *toy, status=2)["errors"])
    assert not (tmp_path / "run").exists()


def test_the_winner_of_a_sweep_decides_its_gate(toy, cli, as_json, tmp_path):
    sweep = "-m", *toy, "trainer.learning_rate=1e-9,5e-3", "eval.validation_size=10"
    assert "The sweep's winner decides" in cli(*sweep, "eval.min_accuracy=0.5")
    path = tmp_path / "run"
    status = as_json("status", path)
    assert [run["gate"]["passed"] for run in status["runs"]] == [False, True]
    assert status["gate"]["passed"]

    winner = SweepFolder(path).runs()[1]
    compared = as_json("compare", path)
    assert (compared["best"]["folders"], compared["chosen_on"]) == ([str(winner.path)], "validation")
    assert compared["candidates"][1]["against_best"]["value"] < 0

    evaluation = winner.read_evaluation()
    evaluation["after"] |= {"accuracy": 0.6, "correct": 9}
    winner.evaluation.write_text(json.dumps(evaluation))
    assert "2 finished" in cli(*sweep, "eval.min_accuracy=0.7", status=4)
    as_json("status", path, status=4)

    winner.state.write_text("{")
    damaged = as_json("status", path, status=2)
    assert (len(damaged["runs"]), "run.json" in damaged["errors"][0]) == (1, True)
