import itertools
import pickle

import pytest
import yaml
from pydantic import ValidationError

from grpo_recipes import InputError, Run, compose
from grpo_recipes.config.batch import derive_batch
from grpo_recipes.config.compose import group_options
from grpo_recipes.config.trl_fields import checked_sft_fields, checked_trainer_fields

GROUPS = group_options()
CORE = ("model", "dataset", "reward", "strategy", "backend", "tools", "rollout")
REQUIRED = {
    "replies": ["reward.terms.replies={endpoint:'http://127.0.0.1/v1',model:m}"],
    "llm_judge": ["reward.terms.llm_judge={endpoint:'http://127.0.0.1/v1',model:m,rubric:r}"],
    "reward_model": ["reward.terms.reward_model.model=m"],
    "none": ["reward.terms.own._target_=grpo_recipes.rewards.maths.Math"],
}


def problems(*overrides, **options):
    with pytest.raises(InputError) as raised:
        checked_trainer_fields(compose(*overrides, **options).trainer)
    return str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(max(len(GROUPS[group]) for group in CORE)))
def test_every_pair_of_group_choices_composes(first):
    """Rows of an orthogonal array: any two groups meet in every pair of their choices."""
    size = next(n for n in (7, 11, 13, 17, 19, 23) if n >= max(len(GROUPS[group]) for group in CORE))
    largest = max(len(GROUPS[group]) for group in CORE)
    for start, stride in itertools.product(range(first, size, largest), range(size)):
        choices = {g: GROUPS[g][(start + n * stride) % size % len(GROUPS[g])] for n, g in enumerate(CORE)}
        if (choices["reward"], choices["tools"]) == ("conversation", "none"):
            continue  # It is refused, since there would be nothing to call.
        run = compose(*(f"{group}={choice}" for group, choice in choices.items()), *REQUIRED.get(choices["reward"], ()))
        if choices["reward"] == "tool_call" and run.tools.use:
            choices["reward"] = "conversation"
        assert run.origin.choices == choices | {"method": "grpo"}
        assert (run.strategy.lora is not None) == ("lora" in choices["strategy"])
        assert (run.strategy.deepspeed is not None) == ("zero" in choices["strategy"])
        assert run.trainer["learning_rate"] == (2e-5 if run.strategy.lora else 3e-6)


@pytest.mark.parametrize("experiment", GROUPS["experiment"])
def test_every_experiment_is_accepted_by_trl(experiment):
    run = compose(f"experiment={experiment}")
    assert checked_trainer_fields(run.trainer).keys() == run.trainer.keys()
    assert checked_sft_fields(run.sft).keys() == run.sft.keys()


def test_the_defaults():
    run = compose()
    assert run.model.id == "HuggingFaceTB/SmolLM3-3B"
    assert run.dataset.options["hub_id"] == "Salesforce/xlam-function-calling-60k"
    assert {name: term.weight for name, term in run.reward.terms.items()} == {
        "tool_call_reward": 1.0,
        "format_reward": 0.5,
    }
    assert run.strategy.lora
    assert run.backend.target.endswith("Local")


def test_sagemaker_xlam_has_the_published_batch_and_guard():
    run = compose("experiment=sagemaker_xlam")
    batch = derive_batch(run.batch, run.group_size, world_size=8)
    assert (batch.per_device, batch.accumulation, run.trainer["learning_rate"]) == (2, 8, 1e-8)
    assert (run.guards.collapse.patience, run.guards.collapse.spare_improving) == (1, False)


def test_a_run_is_frozen_and_survives_storage():
    run = compose("trainer.top_k=5")
    with pytest.raises(ValidationError):
        run.seed = 1
    with pytest.raises(TypeError, match="frozen"):
        run.trainer["top_k"] = 1
    assert Run.from_settings(yaml.safe_load(yaml.safe_dump(run.to_settings()))) == run
    assert pickle.loads(pickle.dumps(run)) == run


def test_epochs_replace_the_default_steps():
    assert compose("trainer.num_train_epochs=2").trainer["max_steps"] == -1


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model=smolm3", "Did you mean smollm3?"),
        ("stratgy=zero3", "Did you mean strategy?"),
        ("batch.prompts_per_stp=2", "Did you mean batch.prompts_per_step?"),
        ("dataset.pth=x", "Did you mean path?"),
        ("trainer.learning_rat=1", "Did you mean learning_rate?"),
        ("trainer.loss_type=dr_gpro", "Did you mean dr_grpo?"),
        ("trainer.lr_scheduler_type=cosin", "Did you mean cosine?"),
        ("share_prompts=atuo", "Did you mean auto?"),
        ("model.dtype=float23", "Did you mean float32?"),
        ("learning_rate=1e-5", "write trainer.learning_rate"),
        ("train_size=5", "Did you mean dataset.train_size?"),
        ("trainer.per_device_train_batch_size=4", "batch.per_device"),
        ("trainer.gradient_accumulation_steps=4", "batch.prompts_per_step"),
        ("trainer.num_generations=1", "at least 2"),
        ("trainer.temperature=hot", "must be a number"),
        ("trainer.max_grad_norm=lots", "trainer.max_grad_norm"),
        ("trainer.chat_template_kwargs.enable_thinking=true", "model.thinking"),
        ("eval.size=-1", "eval.size"),
        ("seed=true", "seed"),
        ("seed=1,2", "-m"),
        ("se(d=1", "Cannot read the override"),
        ("dataset.single_call=perhaps", "dataset.single_call"),
        ("dataset._target_=no.such.module", "cannot be imported"),
        ("prompt.tools_text=none", "prompt.tools_text='none': it must be a text with {tools} where the tools go"),
        ("eval.endpoint=localhost:8000", "it must be an address such as http://localhost:8000/v1"),
        ("wandb.project=team/runs", "and none of /"),
        ("method.stages.Mine._target_=a.B", "method.stages.Mine='Mine': it must be a lower-case letter"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(override, message):
    assert message in problems(override)


def test_mistakes_come_together():
    assert len(problems("sed=1", "eval.size=x", "trainer.seed=1").splitlines()) == 3


@pytest.mark.parametrize(
    "override",
    ["trainer.hub_token=hunter2hunter2", "trainer.run_name=${oc.env:HF_TOKEN}", "model.id='https://a:hunter2@b/c'"],
)
def test_secrets_are_refused_and_not_repeated(monkeypatch, override):
    monkeypatch.setenv("HF_TOKEN", "hunter2-from-the-environment")
    message = problems(override)
    assert "configs are stored" in message
    assert "hunter2" not in message


def test_a_config_dir_adds_groups_and_targets(tmp_path):
    (tmp_path / "reward").mkdir()
    (tmp_path / "reward/short.yaml").write_text("terms: {brevity: {_target_: own_reward.brevity, limit: 4, weight: 2}}")
    (tmp_path / "own_reward.py").write_text("def brevity(completion, example, limit: int):\n  return limit\n")
    run = compose("reward=short", "dataset=builtin", "dataset.rows=1", config_dir=tmp_path)
    assert run.build_scorer().score("", run.load_examples().examples[0]).total == 8
    assert "Did you mean limit?" in problems("reward=short", "reward.terms.brevity.limt=1", config_dir=tmp_path)
    (tmp_path / "reward/broken.yaml").write_text("terms: {")
    assert "not valid YAML" in problems("reward=broken", config_dir=tmp_path)
