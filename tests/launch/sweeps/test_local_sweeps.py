import json

import pytest
import yaml

from grpo_recipes.launch.execute import checked_plan, execute
from grpo_recipes.store.files import read_lines
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs

SHORT = ("trainer.max_steps=2", "eval.size=6")
FLAKY = "reward.terms.share._target_=toy_task.fails_on_request"


def statuses(sweep):
    return {folder.path.name: folder.read_state()["status"] for folder in SweepFolder(sweep).runs()}


@pytest.mark.slow
def test_a_failing_point_ends_nothing_and_a_repeat_trains_only_it(cli, toy, tmp_path, monkeypatch):
    sweep = tmp_path / "run"
    command = ["-m", *toy, *SHORT, FLAKY, "reward.terms.share.fail=true,false", "reward.terms.share.level=1,0"]
    output = cli(*command, status=1)
    assert "1 failed, 3 finished" in output
    assert "no room left" in output
    assert statuses(sweep) == {
        "fail-True+level-1": "failed",
        **dict.fromkeys(["fail-True+level-0", "fail-False+level-1", "fail-False+level-0"], "finished"),
    }
    assert all(folder.report.exists() for folder in SweepFolder(sweep).runs())
    assert (sweep / "compare.html").exists()
    done = {path: runs.file_contents(path) for path in sweep.glob("fail-*") if path.name != "fail-True+level-1"}

    monkeypatch.setenv("TOY_MENDED", "1")
    output = cli(*command)
    assert output.count("finished already") == 3
    assert set(statuses(sweep).values()) == {"finished"}
    assert done == {path: runs.file_contents(path) for path in done}
    assert cli("status", sweep).count("Status: finished") == 4


@pytest.mark.slow
def test_the_base_model_answers_once_and_the_winner_is_chosen_on_validation_rows(cli, toy, tmp_path):
    output = cli("-m", *toy, "trainer.learning_rate=0,5e-3", "reward.terms.share.weight=2")
    idle, learner = SweepFolder(tmp_path / "run").runs()
    assert not idle.shared_baseline.exists()
    assert read_lines(learner.shared_baseline) == read_lines(learner.baseline) == read_lines(idle.baseline)
    splits = [{row.example.id for row in learner.read_split(name)} for name in ("train", "validation", "test")]
    assert all(splits)
    assert len(set.union(*splits)) == sum(map(len, splits))
    assert learner.result().objective > idle.result().objective
    assert json.loads((tmp_path / "run/sweep.json").read_text())["winner"] == [learner.path.name]
    assert "The winner on the validation rows is learning_rate-0.005," in output
    assert "1: learning_rate-0.005 (1 finished): trainer.learning_rate=0.005" in output

    # A point keeps its folder when another setting begins to vary, and shared answers are judged by each point.
    assert "learning_rate-0: finished" in cli("-m", *toy, "trainer.learning_rate=0", "reward.terms.share.weight=2,4")
    heavier = SweepFolder(tmp_path / "run").runs()[-1]
    assert [2 * a["reward"] for a in read_lines(idle.baseline)] == [a["reward"] for a in read_lines(heavier.baseline)]


@pytest.mark.slow
def test_a_worker_takes_the_shared_answers_for_its_own(toy, tmp_path):
    given = runs.write_jsonl(
        tmp_path / "answers.jsonl", [{"completion": "yes, planted"}] * 3 + [{"completion": "yes"}] * 3
    )
    result = execute(checked_plan(runs.compose(*toy, *SHORT)), baseline=given)
    assert result.evaluation["before"]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_completion_length=6,9000", "at trainer.max_completion_length=9000: The longest prompt"),
        ("trainer.loss_type=dapo,dappo", "Did you mean dapo?"),
        ("strategy=lora,lorra", "Did you mean lora?"),
        ("output_dir=a,b", "other than output_dir"),
    ],
)
def test_every_point_is_checked_before_the_first_starts(cli, toy, tmp_path, override, message):
    assert message in cli("-m", *toy, override, status=2)
    assert not (tmp_path / "run").exists()


def test_a_dry_run_prints_each_point_and_writes_nothing(cli, toy, tmp_path):
    assert cli("-m", *toy, "seed=range(1,4)", "backend.dry_run=true").count("grpo_recipes.worker") == 3
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_an_optuna_search_finishes_and_a_repeat_trains_nothing(cli, toy, tmp_path):
    search = ["sweep=optuna", "hydra.sweeper.n_trials=3", "trainer.learning_rate=tag(log,interval(1e-5,1e-2))"]
    cli("-m", *toy, *SHORT, *search)
    points = SweepFolder(tmp_path / "run").runs()
    best = yaml.safe_load((tmp_path / "run/optimization_results.yaml").read_text())
    assert len(points) == 3
    assert best["best_value"] == max(folder.result().objective for folder in points)
    lines = cli(*toy, *SHORT, *search).splitlines()
    assert sum(line.endswith(": finished already.") for line in lines) == 3
    assert "validation" in cli("-m", *toy, *search, "eval.validation_size=0", f"output_dir={tmp_path}/b", status=2)
