"""Rewards that were written for TRL or verl run unchanged, and slow ones may fail without ending a run."""

import json
import random
import re
from pathlib import Path

import pytest

from grpo_recipes import Example, InputError
from grpo_recipes.evaluation.harm import direction
from grpo_recipes.evaluation.mean_reward import reward_gain
from tests.support import models, runs

ASKED = [{"role": "user", "content": "a b"}]
QUICK = ("reward.retry_seconds=0", "reward.retries=2")


def terms(*names, module="toy_foreign"):
    return ["reward=none", *(f"reward.terms.{name}._target_={module}.{name}" for name in names)]


def word_rows(path):
    chance = random.Random(0)
    rows = [
        {"prompt": " ".join(chance.choices("abcdefghi", k=8)), "ground_truth": "yes", "Task": ("odd", "even")[n % 2]}
        for n in range(60)
    ]
    return ["dataset=file", f"dataset.path={runs.write_jsonl(path / 'rows.jsonl', rows)}"]


@pytest.fixture
def score(cli, tmp_path, tiny_model):
    def run(row, completions, *overrides, status=0):
        said = runs.write_jsonl(tmp_path / "said.jsonl", [{"id": 0, "completion": text} for text in completions])
        data = ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', [row])}"]
        model = [f"model.id={tiny_model}", "reward.call_syntax=hermes"]
        printed = cli("score", f"completions={said}", *data, *model, *overrides, status=status)
        return printed if status == 2 else [json.loads(line) for line in printed.splitlines() if line.startswith("{")]

    return run


def test_a_function_gets_text_or_messages_as_the_prompt_has_them(score):
    overrides = [*terms("in_messages"), "reward.terms.in_messages.factor=2"]
    assert score({"prompt": ASKED * 3}, ["four"], *overrides)[0]["reward"] == 14
    assert "reward.completions_as" in score({"prompt": "a b"}, ["four"], *overrides, status=2)
    assert score({"prompt": "a b"}, ["four"], *overrides, "reward.completions_as=messages")[0]["reward"] == 10


def test_verls_function_gets_its_rows_own_values(score):
    row = {"data_source": "words", "prompt": ASKED, "reward_model": {"ground_truth": {"word": "yes"}}}
    lines = score(row | {"extra_info": {"worth": 1}}, ["yes", "no"], *terms("compute_score"))
    assert [(line["reward"], line["correct"]) for line in lines] == [(1, True), (0, False)]


def test_verls_function_keeps_the_prompt_that_it_was_written_for():
    path = Path(__file__).parents[1] / "data/cases/toolrl-rows.jsonl"
    examples = runs.compose("dataset=file", f"dataset.path={path}", *terms("compute_score")).load_examples().examples
    assert [row.messages for row in examples] == [json.loads(line)["prompt"] for line in path.read_text().splitlines()]


@pytest.mark.slow
def test_the_rewards_that_come_with_trl(score):
    names = ("accuracy_reward", "think_format_reward", "get_repetition_penalty_reward", "get_soft_overlong_punishment")
    options = "reward.terms.get_soft_overlong_punishment={max_completion_len:4,soft_punish_cache:2}"
    texts = ["<think>a</think>\\boxed{0.5}", "a b c a b c"]
    right, wrong = score(
        {"prompt": ASKED, "solution": "$\\frac12$"}, texts, *terms(*names, module="trl.rewards"), options
    )
    assert list(right["rewards"].values()) == [1, 1, 0, 0]
    assert list(wrong["rewards"].values()) == [0, 0, pytest.approx(-0.2), -1]


@pytest.mark.parametrize(
    ("name", "message"), [("for_one_task", "needs `task`.*Did you mean tasks"), ("forgets_one", "a reward for each")]
)
def test_a_function_that_does_not_fit_is_named(score, name, message):
    assert re.search(message, score({"prompt": "a", "tasks": "odd"}, ["yes"], *terms(name), status=2))


def test_columns_are_kept_only_for_a_reward_that_may_read_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "a-long-secret")
    row = {"question": "a", "answer": "1", "Level": 3, "headers": {"a": "b"}, "note": "by a-long-secret"}
    data = ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', [row])}"]
    ours, own, foreign = (
        runs.compose(*data, *reward).load_examples().examples[0]
        for reward in (["reward=math"], ["reward=toy"], terms("by_tokens"))
    )
    assert ours.columns == {}
    assert own.messages == ours.messages
    assert foreign.messages == [{"role": "user", "content": "a"}]
    assert own.columns == foreign.columns == {"question": "a", "answer": "1", "Level": 3, "note": "by <MY_API_KEY>"}


def scores_of(completions, *overrides):
    scorer = runs.compose(*QUICK, *overrides).build_scorer()
    return scorer.score_all(completions, [Example("0", ASKED)] * len(completions))


def test_a_slow_reward_is_repeated_and_then_left_out():
    slow = [*terms("troubled"), "reward.terms.troubled.slow=true"]
    constant = "reward.terms.half._target_=toy_task.constant"
    scores = scores_of(["throttle 2", "throttle 3", "bug 3"], *slow, constant, "reward.workers=5")
    assert [score.total for score in scores] == [1.5, None, None]
    assert scores[1].terms == {"troubled": None, "half": None}


def test_a_slow_reward_that_hangs_is_repeated_and_then_left_out():
    settings = [*terms("troubled"), "reward.terms.troubled.slow=true", "reward.timeout_seconds=0.2"]
    # With so many tries, one that a busy machine delays changes nothing.
    assert scores_of(["hang 1"], *settings, "reward.retries=100")[0].total == 1
    (hung,) = scores_of(["hang 99"], *settings)
    assert hung.total is None
    assert "timeout_seconds=0.2" in hung.problem


def test_a_coroutine_that_hangs_holds_up_no_other():
    scores = scores_of(["hang", "fine"], *terms("troubled_coroutine"), "reward.timeout_seconds=1")
    assert [score.total for score in scores] == [None, 1]


def test_any_reward_is_repeated_after_a_services_error_but_not_after_its_own():
    assert [score.total for score in scores_of(["throttle 01", "throttle 09"], *terms("troubled"))] == [1, None]
    with pytest.raises(InputError, match="raised KeyError"):
        scores_of(["bug 01"], *terms("troubled"))


@pytest.mark.slow
def test_every_form_trains_and_the_verdict_is_on_the_mean_reward(toy, cli, tmp_path):
    names = ("says_the_word", "by_tokens", "for_one_task", "after_a_wait")
    watching = ["eval.every_steps=6", "eval.keep_best=true", "trainer.log_completions=true"]
    printed = cli(*toy, *word_rows(tmp_path), *terms(*names), *watching)
    folder = runs.compose(*toy).folder
    evaluation, steps = folder.read_evaluation(), folder.read_metrics()
    assert "The model improved: +" in printed
    assert "in mean reward on 15 held-out rows" in printed
    assert "accuracy" not in evaluation["after"]
    assert evaluation["gain"]["low"] > 1
    assert evaluation["stages"][-1]["mean_reward"] == evaluation["after"]["mean_reward"] > steps[0]["reward"]
    assert steps[-1]["words_said"] > steps[0]["words_said"]
    assert "full_match_rate" not in steps[0]
    assert "eval/reward" in steps[5]
    assert "Higher" in folder.report.read_text()
    assert "Together they have" in cli("compare", folder.path, f"out={tmp_path}/page.html")
    cli("export", folder.path, tmp_path / "exported")
    assert "Held-out mean reward" in (tmp_path / "exported/README.md").read_text()
    rows = (tmp_path / "rows.jsonl").read_text()
    (tmp_path / "rows.jsonl").write_text(rows.replace("odd", "even"))
    again = [*toy, "dataset=file", f"dataset.path={tmp_path}/rows.jsonl", *terms(*names), *watching]
    assert "columns have changed" in cli(*again, "trainer.max_steps=13", status=2)


@pytest.mark.slow
def test_a_failure_that_lasts_saves_the_run_and_a_resume_is_exact(toy, cli, tmp_path, monkeypatch):
    down = tmp_path / "down"
    monkeypatch.setenv("TOY_DOWN", str(down))
    settings = [*toy, *QUICK, "reward.terms.far._target_=toy_foreign.down_from_step_4", "trainer.max_steps=6"]
    undisturbed = runs.train(*settings, f"output_dir={tmp_path}/undisturbed")
    down.touch()
    assert "reward.terms.far raised ConnectionError (the service is gone)" in cli(*settings, status=3)
    folder = runs.compose(*settings).folder
    assert folder.read_state()["checkpoint"] == 4
    down.unlink()
    cli("resume", folder.path, "reward.retries=3")
    runs.assert_same_run(folder, undisturbed)


@pytest.mark.slow
def test_a_reward_model_scores_as_in_trl_also_under_zero3(toy, cli, tmp_path, tiny_model):
    import torch
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(tiny_model, num_labels=1, pad_token_id=0)
    model.save_pretrained(tmp_path / "scorer")
    tokenizer = models.make_tokenizer()
    tokenizer.save_pretrained(tmp_path / "scorer")
    reward = ["reward=reward_model", f"reward.terms.reward_model.model={tmp_path}/scorer"]
    folder = runs.train(*toy, *reward, *runs.ZERO3, "trainer.max_steps=2")
    row, sample = folder.read_split("test")[0], folder.read_samples()[0]
    said = [*row.example.messages, {"role": "assistant", "content": sample["after"]["completion"]}]
    with torch.no_grad():
        expected = model(**tokenizer.apply_chat_template(said, return_tensors="pt")).logits.item()
    assert sample["after"]["reward"] == pytest.approx(expected, abs=1e-4)
    assert "is no reward model" in cli(
        "check", *toy, *reward, f"reward.terms.reward_model.model={tiny_model}", status=2
    )


@pytest.mark.parametrize(("conversations", "turns"), [(12, 1), (40, 1), (10, 5)])
def test_the_interval_covers_and_few_verdicts_are_false(conversations, turns):
    chance, units = random.Random(0), [unit for unit in range(conversations) for _ in range(turns)]
    gains = []
    for _ in range(300):
        shared = [chance.gauss(0, 1) for _ in range(conversations)]
        gains.append(reward_gain([0.0] * len(units), [shared[unit] + chance.gauss(0, 0.5) for unit in units], units))
    assert sum(gain["low"] <= 0 <= gain["high"] for gain in gains) >= 0.92 * 300
    assert sum(direction(gain) != "unclear" for gain in gains) <= 0.07 * 300
    assert direction(reward_gain([0.0] * len(units), [1 + chance.random() for _ in units], units)) == "better"
