import json
import shutil

import pytest
from safetensors import SafetensorError

from tests.support.models import make_model, write_model

ONE_TERM = ["reward=toy", "reward.judge=null"]


@pytest.fixture
def sound(tiny_model, tmp_path):
    return ["check", f"model.id={tiny_model}", "dataset=builtin", "dataset.rows=300", f"output_dir={tmp_path}/run"]


@pytest.fixture
def unloadable(tiny_model, tmp_path_factory):
    """Nothing can load these weights, whichever library or process tries."""
    model = shutil.copytree(tiny_model, tmp_path_factory.mktemp("unloadable") / "model")
    weights = model / "model.safetensors"
    weights.write_bytes(b"\xff" * weights.stat().st_size)
    return f"model.id={model}"


def test_the_probe_does_load_the_weights(cli, sound, unloadable):
    with pytest.raises(SafetensorError):
        cli(*sound, unloadable, "probe=true")


def test_a_sound_run_shows_a_prompt_its_lengths_and_its_arithmetic(cli, sound, unloadable, tmp_path):
    output = cli(*sound, unloadable)
    for text in ("<tools>", "Prompts   p50", "Answers   p50", "1600 prompts, 7.7 epochs", "No problem found."):
        assert text in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.sync_ref_model=true"], "needs a reference model"),
        (["trainer.top_k=1"], "nothing is learned"),
        (["trainer.generation_kwargs.do_sample=false"], "nothing is learned"),
        (["trainer.use_vllm=true"], "trainer.use_vllm needs a GPU"),
        (["trainer.generation_kwargs.renormalise_logits=true"], "Did you mean renormalize_logits?"),
        (["trainer.optim=paged_adamw_8bit"], "needs a GPU"),
        (["model.attention=flash_attention_2"], "needs a GPU"),
        (["trainer.report_to=trackio"], "pip install trackio"),
        (["strategy.lora=null", "model.dtype=bfloat16"], "rounds updates away"),
        (["strategy=zero3", "strategy.deepspeed.zero_optimization.stage=1"], "needs stage=2, or stage=3"),
        (["backend=sagemaker", "backend.instance_type=ml.g4dn.xlarge", "model.dtype=bfloat16"], "a T4 has no"),
        (["strategy.lora.target_modules=[q_prj]"], "Did you mean q_proj?"),
        (["strategy.lora.target_modules=q_proj"], "Write [q_proj]"),
        (["strategy.lora.target_modules=[lm_head]"], "adapter on lm_head"),
        (["trainer.push_to_hub=true"], "export RUN DEST push=NAME"),
        (["eval.baseline=x"], "is for the verb `eval`"),
        (["backend.processes=3", "batch.prompts_per_step=16"], "3 processes cannot share"),
        (["prompt.max_tokens=5"], "300 prompts are longer"),
        (["trainer.max_completion_length=4096"], "exceed the model's context"),
        (["trainer.max_completion_length=2"], "270 of 270 gold answers do not fit"),
        (["reward.terms.tool_call_reward.weight=0", "reward.terms.format_reward.weight=0"], "every weight is 0"),
        (["reward.terms.tool_call_reward.weight=-9"], "never higher for a gold answer"),
        (["reward.judge.syntax=tagged", "reward.call_syntax=mistral"], "100 of 100 gold answers as wrong"),
        ([*ONE_TERM, "reward.terms.share._target_=toy_task.generous"], "takes an empty completion as correct"),
        ([*ONE_TERM, "reward.terms.share._target_=toy_task.generous"], "takes junk as correct"),
        ([*ONE_TERM, "reward.terms.share._target_=toy_task.any_call"], "takes another row's answer as correct"),
        ([*ONE_TERM, "reward.terms.share._target_=toy_task.never_applies"], "every term returned None"),
        (["reward.terms.own._target_=toy_task.as_list"], "returned [1.0]"),
        (["reward.terms.own._target_=toy_task.not_a_number"], "returned nan"),
        (["eval.dataset=bfcl", "eval.dataset.path=/absent"], "eval.dataset.path=/absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_ruin_the_run_is_refused(cli, sound, overrides, message):
    assert message in cli(*sound, *overrides, status=2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.size=20"], "too few to show a gain below 50 points"),
        (["trainer.learning_rate=0"], "too small to move"),
        (["trainer.max_completion_length=8"], "gold answers do not fit"),
        (["reward.terms.own._target_=toy_task.never_applies"], "returned None for every row"),
        (["trainer.max_completion_length=2", "check.ignore=[rewards]"], "gold answers do not fit"),
        (["backend=kubeflow", "trainer.use_liger_kernel=true"], "backend.requirements=[liger-kernel]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lesser_findings_only_warn(cli, sound, overrides, message):
    assert message in cli(*sound, *overrides).partition("Warning: ")[2]


@pytest.mark.parametrize(("method", "rows"), [("sft", 30), ("sft_grpo", 100 + 30 + 15)])
def test_the_length_limit_concerns_only_rows_that_the_model_answers(cli, sound, method, rows):
    """Two stages also get 15 validation rows, on which the better one is chosen."""
    sizes = "eval.size=30", "dataset.train_size=100", "trainer.max_completion_length=2"
    assert f"{rows} of {rows} gold answers do not fit" in cli(*sound, f"method={method}", *sizes, status=2)


@pytest.mark.parametrize("verb", [["check"], []], ids=["check", "launch"])
def test_all_problems_come_at_once(cli, sound, verb):
    mistakes = ["trainer.loss_type=dr_gpro", "trainer.lerning_rate=1", "trainer.top_k=1"]
    mistakes += ["backend.processes=3", "batch.prompts_per_step=16"]
    errors = cli(*verb, *sound[1:], *mistakes, "trainer.max_completion_length=2", status=2).splitlines()
    assert len(errors) == 5
    assert all(line.startswith("error: ") for line in errors)


def test_a_gated_model_and_a_missing_dataset_are_reported_together(cli, monkeypatch):
    def refuse(*_, **__):
        raise OSError("401: access is restricted")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("datasets.load_dataset", refuse)
    model, dataset = cli("check", status=2).splitlines()
    assert "SmolLM3-3B" in model
    assert "xlam" in dataset
    assert "HF_TOKEN" in model
    assert "HF_TOKEN" in dataset


def test_the_probe_reports_truncation_and_signal(cli, toy):
    output = cli("check", "probe=true", *toy)
    assert "4 of 4 groups have signal" in output
    assert "most completions are truncated" in output
    flat = cli("check", "probe=true", *toy, "reward.terms.share._target_=toy_task.constant")
    assert "0 of 4 groups have signal" in flat
    assert "no group's rewards differ" in flat


@pytest.fixture
def xlam(shared_data, downloads, tmp_path):
    return ["check", f"dataset.path={shared_data}/xlam/first_1200.jsonl", f"output_dir={tmp_path}/run"]


def test_3b_fits_eight_a100s_and_not_one(cli, xlam):
    recipe = [*xlam, "experiment=sagemaker_xlam"]
    assert "8 × A100" in cli(*recipe)
    refusal = cli(*recipe, "backend.processes=1", status=2)
    assert "each A100 has 40.0 GB. It would fit with strategy=lora." in refusal
    assert "LoRA" in cli(*recipe, "backend.processes=1", "strategy=lora")
    assert "Warning: The run needs about" in cli(*recipe, "backend.processes=1", "check.ignore=[memory]")
    assert "Disk" in cli(*recipe, "backend.volume_gb=50")  # The instance has its own disk, and gets no volume.
    assert "GB of disk" in cli(*recipe, "backend.instance_type=ml.m5.24xlarge", "backend.volume_gb=50", status=2)


def test_the_cpu_experiments_pass(cli, xlam):
    assert "No problem found" in cli("check", "experiment=quickstart", xlam[2])
    assert "Nothing that would ruin" in cli(*xlam, "experiment=xlam_cpu")


def test_openshift_toucan_passes_on_its_gpu_with_the_longest_prompts(cli, tmp_path):
    """Qwen3-4B's published shape stands in for it, and generated rows at the length limit for Toucan."""
    shape = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "vocab_size": 151936}
    shape |= {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
    model = write_model(tmp_path / "model", "qwen3")
    config = make_model("qwen3").config.to_dict() | shape | {"layer_types": None}
    (model / "config.json").write_text(json.dumps(config))
    rows = [
        {"query": f"{n} " + "a " * 4000, "tools": [{"name": "f"}], "answers": [{"name": "f", "arguments": {"n": n}}]}
        for n in range(260)
    ]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    recipe = ["check", "experiment=openshift_toucan", f"model.id={model}", f"dataset.path={tmp_path}/rows.json"]
    assert "No problem found" in cli(*recipe)
    assert "batch.prompts_per_step=" in cli(*recipe, "backend.gpu_memory_gb=40", "rollout=transformers", status=2)
