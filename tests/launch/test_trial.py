import json
import re

import pytest

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.store.folder import RunFolder
from tests.support import models, runs

TRIAL = ("check", "trial=true")
# Each of these would stop, skip or publish something, if the trial kept it.
AWKWARD = (
    *("reward.terms.share._target_=toy_task.constant", "guards.no_signal.patience=1", "wandb.mode=offline"),
    *("trainer.save_strategy=no", "trainer.mask_truncated_completions=true", "check.ignore=[rewards]"),
)


def trial_folder(tmp_path):
    (path,) = tmp_path.glob("run-trial-*")
    return RunFolder(path)


@pytest.mark.slow
def test_two_zero3_ranks_train_on_the_longest_prompts_save_and_resume(cli, toy, tmp_path):
    output = cli(*TRIAL, *toy, *runs.ZERO3, *AWKWARD, "eval.batch_size=2", "backend.price_per_hour=9")
    folder = trial_folder(tmp_path)
    state, steps = folder.read_state(), folder.read_metrics()
    assert (state["distributed"], state["processes"], state["resumed_from_step"]) == ("zero3", 2, 2)
    prompts = encode_prompts(models.make_tokenizer(), [row.prompt for row in folder.read_split("train")])
    longest = sorted(map(len, prompts))[-2:]
    assert state["trial"]["prompt_tokens"] == longest
    assert folder.read_evaluation()["n"] == 4
    assert [step["num_tokens"] for step in steps] == [number * 8 * (sum(longest) + 2 * 6) for number in (1, 2)]
    assert all(step["signal_rate"] == 1 and step["grad_norm"] > 0 for step in steps)

    assert f"Memory    {state['peak_memory_bytes'] / 2**30:.1f} GB of" in output
    for text in ("2 × cpu", "the right sum", "from the checkpoint of step 2", "the estimate for these prompts was"):
        assert text in output
    assert re.search(r"Full run  about .*12 steps of .*\nCost      about \$.*\n.*\nThe trial passed.\n$", output)
    assert list(tmp_path.iterdir()) == [folder.path]
    assert not any(path.exists() for path in (folder.wandb, folder.checkpoints, folder.model))


@pytest.mark.slow
def test_a_failure_names_its_part_and_the_real_run_stays_as_it_was(cli, toy, finished, tmp_path, monkeypatch):
    before = runs.file_contents(finished().path)
    (tmp_path / "run").symlink_to(finished().path)
    monkeypatch.setenv("TOY_LOSES", "optimizer.pt")
    output = cli(*TRIAL, *toy, status=1)
    assert "The trial failed while resuming from the checkpoint: the checkpoint of step 2 is not whole" in output
    assert runs.file_contents(finished().path) == before


@pytest.mark.slow
def test_a_trial_that_hangs_ends_at_its_time_limit(cli, toy):
    output = cli(*TRIAL, *toy, "reward.terms.share._target_=toy_task.hangs", "check.trial_minutes=0.02", status=1)
    assert re.search(r"The trial failed while .+: it took more than check.trial_minutes=0.02", output)


def test_a_dry_run_shows_the_trials_job_with_its_short_time_limit(cli, toy, tmp_path):
    output = cli(*TRIAL, *toy, "backend=sagemaker", "backend.dry_run=true", "check.trial_minutes=10")
    request = json.loads(output.partition("The trial would start:")[2])
    assert request["StoppingCondition"]["MaxRuntimeInSeconds"] == 600
    assert "run-trial-" in request["CheckpointConfig"]["S3Uri"]
    assert not list(tmp_path.iterdir())


def test_only_true_and_false_are_taken(cli):
    assert "write trial=true or trial=false" in cli("check", "trial=yes", status=2)
