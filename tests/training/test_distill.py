"""Distillation: that its gradient is that of the reverse KL, and what a run does with its teacher."""

import itertools
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from grpo_recipes.backends.remote.payload import lay_out_payload
from grpo_recipes.config.schema import Guards
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.charts import run_charts
from grpo_recipes.reports.record import Record
from grpo_recipes.store.files import write_lines
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.training.guards import stop_reason
from grpo_recipes.training.step.groups import Completion, Group, Trajectory, trajectories_of
from grpo_recipes.training.step.objectives import Normalization, distill
from grpo_recipes.training.step.teacher import GradedRollouts, prepare_teacher
from grpo_recipes.worker.remote import _install
from tests.support import gradients, models, runs

TEMPERATURE = 0.7
ENDED = {"completions/clipped_ratio": 0}


def graded(reward, masked=False):
    completion = Completion([2], [5, 6, 0], [1, 0, 1], teacher_advantages=[-2.0, 0.0, 1.0])
    return Trajectory(completion, "", {"only": reward}, reward, False, masked)


def test_a_reward_is_added_only_if_it_has_a_weight():
    groups, unscaled = [Group(0, [graded(1.0), graded(0.0)])], Normalization([1.0], scale="none")
    alone = distill(groups, unscaled, 0)
    assert list(alone.advantages.values()) == [[-2, 0, 1]] * 2
    assert alone.metrics == {"teacher_kl": 0.5}
    assert list(distill(groups, unscaled, 0.5).advantages.values()) == [[-1.75, 0.25, 1.25], [-2.25, -0.25, 0.75]]


def test_equal_rewards_and_wrong_answers_still_teach():
    assert Group(0, [graded(0.0), graded(0.0)]).has_signal
    assert not Group(0, [graded(0.0, masked=True)]).has_signal
    cut_off = {"step": 2, "completions/clipped_ratio": 1, "signal_rate": 1, "full_match_rate": 0}
    assert "collapse" in stop_reason([cut_off] * 30, Guards())
    assert not stop_reason([cut_off | {"teacher_kl": 1.0}] * 30, Guards())


def gradient_of_a_step(student, teacher, objective, settings, teacher_shares=True, **kind):
    def build(*arguments, **options):
        trainer = gradients.ours(objective=objective, **kind)(*arguments, **options)
        prepared = prepare_teacher(trainer, AutoModelForCausalLM.from_pretrained(teacher), is_sharded=False)
        rollouts = GradedRollouts(trainer.sampler.rollouts, trainer, prepared, teacher_shares)
        trainer.sampler = replace(trainer.sampler, rollouts=rollouts)
        return trainer

    _, (gradient,) = gradients.train(build, student, max_steps=1, temperature=TEMPERATURE, **settings)
    return gradient


def distributions(model, prompt, tokens):
    """The log-probabilities of all words at each of the tokens' positions."""
    logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    return (logits / TEMPERATURE).log_softmax(dim=-1)


def assert_gradient(actual, model):
    expected = {name: weight.grad for name, weight in model.named_parameters()}
    assert max(each.abs().max() for each in expected.values()) > 1e-2
    torch.testing.assert_close(actual, expected, rtol=0, atol=3e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("shares", "teacher_shares"), [(True, True), (True, False), (False, False)])
def test_the_expected_gradient_is_that_of_the_reverse_kl(tiny_models, shares, teacher_shares):
    """Every reply of two tokens is in the group, and counts as often as the student would sample it."""
    paths = tiny_models["llama"], tiny_models["qwen3"]
    student, teacher = map(AutoModelForCausalLM.from_pretrained, paths)
    words = range(len(models.WORDS))
    replies = list(itertools.product(words, repeat=2))
    prompt = models.make_tokenizer().encode(gradients.prompts(1)[0])
    students = torch.stack([distributions(student, prompt, [first, 0]) for first in words])
    teachers = torch.stack([distributions(teacher, prompt, [first, 0]) for first in words]).detach()
    chances = (students[0, 0, :, None] + students[:, 1]).exp().detach()
    divergences = (students.exp() * (students - teachers)).sum(dim=-1)
    (chances.sum(dim=1) @ divergences.mean(dim=1)).backward()

    def in_expectation(groups, normalization):
        targets, weighted = distill(groups, normalization, 0), {}
        for each, values in targets.advantages.items():
            times = len(replies) * chances[tuple(each.completion.tokens)].item()
            weighted[each] = [times * value for value in values]
        return replace(targets, advantages=weighted)

    settings = {"rows": 1, "num_generations": 256, "per_device_train_batch_size": 128, "gradient_accumulation_steps": 2}
    kind = {"replies": lambda _: list(map(list, replies)), "shares": shares}
    assert_gradient(gradient_of_a_step(*paths, in_expectation, settings, teacher_shares, **kind), student)


@pytest.mark.slow
def test_an_episode_is_learned_without_its_tool_results(tmp_path):
    paths = [models.write_caller(tmp_path / family, family) for family in ("llama", "qwen3")]
    episodes = []

    def objective(groups, normalization):
        episodes.extend(each.completion for each in trajectories_of(groups))
        return distill(groups, normalization, 0)

    actual = gradient_of_a_step(*paths, objective, {}, replies=gradients.scripted_turns, with_tool=True)
    student, teacher = map(AutoModelForCausalLM.from_pretrained, paths)
    own_tokens = sum(sum(each.mask) for each in episodes)
    for each in episodes:
        sampled, mask = (range(len(each.tokens)), each.tokens), torch.tensor(each.mask)
        own = distributions(student, each.prompt, each.tokens)[sampled]
        advantages = (distributions(teacher, each.prompt, each.tokens)[sampled] - own).detach() * mask
        assert each.teacher_advantages == pytest.approx(advantages.tolist(), abs=1e-4)
        (-(advantages * own).sum() / own_tokens).backward()
    assert any(0 in each.mask for each in episodes)
    assert_gradient(actual, student)


def plan_of(*overrides):
    return checked_plan(runs.compose(*overrides), is_launched=False)


def test_check_counts_the_teacher_in_memory_and_time(toy, tmp_path, cli):
    teacher = models.write_model(tmp_path / "teacher", "qwen3", num_hidden_layers=4)
    settings = [*toy, "method=distill", f"teacher.model={teacher}"]
    plan, alone = plan_of(*settings), plan_of(*toy)
    weights = models.make_model("qwen3", num_hidden_layers=4).num_parameters()
    assert plan.estimate.always["teacher"] == 4 * weights
    assert plan.estimate.needed >= alone.estimate.needed + 4 * weights
    assert plan.duration.stages["grpo"].step > alone.duration.stages["grpo"].step
    shown = cli("check", *settings, "teacher.retries=1")
    assert "the reward only measures" in shown
    assert "Warning: teacher.retries has no effect" in shown
    assert "teacher.model has no effect" in cli("check", *toy, f"teacher.model={teacher}")


def test_check_refuses_what_cannot_teach(toy, tiny_models, tmp_path):
    swapped = shutil.copytree(tiny_models["qwen3"], tmp_path / "swapped")
    models.make_tokenizer(words=[*models.WORDS[:-2], "i", "h"]).save_pretrained(swapped)
    short = models.write_model(tmp_path / "short", "qwen3", max_position_embeddings=4)
    padded = models.write_model(tmp_path / "padded", "llama", vocab_size=32)
    good = f"teacher.model={tiny_models['qwen3']}"
    cases = {
        "needs teacher.model": [],
        "teacher.model=.*no such folder": [f"teacher.model={tmp_path}/missing"],
        "another vocabulary.*2 of their tokens differ, such as 'h'": [f"teacher.model={swapped}"],
        "a context of 4 tokens": [f"teacher.model={short}"],
        "the student can sample 32": [good, f"model.id={padded}"],
        "the student itself": [f"teacher.model={tiny_models['llama']}"],
        "asks no server": [good, "teacher.endpoint=http://127.0.0.1:9/v1"],
        "0 or more": [good, "method.stages.grpo.reward_weight=-1"],
        "nothing to judge the test rows by": [good, "reward=none"],
        "reward.terms is empty": ["method=grpo", "reward=none"],
    }
    for message, overrides in cases.items():
        with pytest.raises(InputError, match=message):
            plan_of(*toy, "method=distill", *overrides)


@pytest.mark.slow
def test_a_student_learns_what_a_run_has_learned_from_prompts_alone(finished, tiny_model, tmp_path):
    teacher = finished()
    prompts = [{"prompt": row.example.messages} for row in teacher.read_split("train")]
    settings = [f"model.id={tiny_model}", f"output_dir={tmp_path}/run", "method=distill", "reward=none"]
    settings += ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'prompts.jsonl', prompts)}"]
    settings += ["trainer.max_steps=12", "trainer.max_completion_length=6", "trainer.learning_rate=5e-3"]
    settings += [f"teacher.model={teacher.path}", "batch.prompts_per_step=2", "batch.refill_rounds=1"]
    folder = runs.train(*settings)
    steps = folder.read_metrics()
    assert {(step["signal_rate"], step["sampled_groups"], step["reward"]) for step in steps} == {(1, 2, None)}
    divergences = [step["teacher_kl"] for step in steps]
    assert sum(divergences[-3:]) < sum(divergences[:3]) / 2
    assert "KL divergence from the teacher" in [chart.title for chart in run_charts(Record(folder))]

    # A job finds the teacher's weights in what it was sent.
    job = {"node": "grpo_recipes.worker.remote:Node", "token": "0"}
    lay_out_payload(tmp_path / "payload", runs.compose(*settings), job, [], [], [], True)
    sent = RunFolder(tmp_path / "payload/train")
    remote = runs.compose(*settings, f"output_dir={tmp_path}/remote")
    remote.folder.path.mkdir()
    _install(remote, sent, sent.read_state())
    there = remote.folder.read_state()["teacher"]
    assert [there["base"], there["adapter"]] == [f"{tmp_path}/payload/model/teacher/{n}" for n in ("base", "adapter")]

    folder.update_state(status="stopped", reason="a guard")
    for last, cause in {2: "too large", 0.9: "too short", 0.1: "no better at this task"}.items():
        write_lines(folder.metrics, [step | {"teacher_kl": last if step["step"] > 6 else 1} | ENDED for step in steps])
        assert cause in advise(Record(folder)).cause


@pytest.mark.slow
def test_two_ranks_under_zero3_resume_exactly_and_only_with_the_same_teacher(toy, finished, tiny_models, tmp_path):
    teacher = finished()
    settings = [*toy, "method=distill", f"teacher.model={teacher.path}", "method.stages.grpo.reward_weight=0.5"]
    on_two_ranks = [*settings, "backend.processes=2", "eval.size=0"]
    settings = [*on_two_ranks, "strategy=zero3"]
    whole = runs.train(*settings, "trainer.max_steps=4", f"output_dir={tmp_path}/whole")
    assert (whole.read_state()["distributed"], whole.read_state()["warnings"]) == ("zero3", [])
    # The teacher is the student with an adapter, so without that there would be no divergence.
    assert whole.read_metrics()[0]["teacher_kl"] > 0.1
    unsharded = [*on_two_ranks, "strategy=zero2"]
    (first,) = runs.train(*unsharded, "trainer.max_steps=1", f"output_dir={tmp_path}/zero2").read_metrics()
    assert whole.read_metrics()[0]["teacher_kl"] == pytest.approx(first["teacher_kl"], rel=1e-4)
    runs.train(*settings, "trainer.max_steps=2")
    with pytest.raises(InputError, match=r"teacher\.model was"):
        runs.train(*settings, "trainer.max_steps=4", f"teacher.model={tiny_models['qwen3']}")
    runs.assert_same_run(runs.train(*settings, "trainer.max_steps=4"), whole)


@pytest.mark.slow
def test_the_teachers_training_rows_are_not_held_out(toy, finished):
    teacher = finished()
    plan = plan_of(*toy, "method=distill", f"teacher.model={teacher.path}", "dataset.split_seed=1")
    taught = {row.prompt for row in teacher.read_split("train")}
    assert taught & {row.prompt for row in plan_of(*toy, "dataset.split_seed=1").data.splits["test"]}
    assert not taught & {row.prompt for row in plan.data.splits["test"]}


@pytest.mark.slow
def test_the_trial_has_the_teacher_too(toy, tiny_models, tmp_path, cli):
    assert "The trial passed" in cli(
        "check", *toy, "method=distill", f"teacher.model={tiny_models['qwen3']}", "trial=true"
    )
    (trial,) = map(RunFolder, tmp_path.glob("run-trial-*"))
    assert all(step["teacher_kl"] > 0 for step in trial.read_metrics())


@pytest.mark.slow
def test_an_adapter_learns_episodes_under_zero3(tmp_path):
    student, teacher = (models.write_caller(tmp_path / family, family) for family in ("llama", "smollm3"))
    settings = [f"model.id={student}", f"output_dir={tmp_path}/run", "experiment=toy_episodes", "eval.size=0"]
    settings += ["method=distill", f"teacher.model={teacher}", "strategy=zero3_lora", "backend.processes=2"]
    steps = runs.train(*settings, "trainer.max_steps=2").read_metrics()
    assert all(step["teacher_kl"] > 0 and step["grad_norm"] > 0 for step in steps)
    assert any(step["tools/look/calls"] for step in steps)
