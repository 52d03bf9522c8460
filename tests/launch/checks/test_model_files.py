"""Adapters and tokenizers with added tokens either work, or are refused before the launch."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from grpo_recipes.engine.loading import load_model
from grpo_recipes.run.models import find_model
from tests.support import models, runs

pytestmark = pytest.mark.slow
SHORT = ("trainer.max_steps=1", "eval.size=2")
# The first added token is number 16, and the chat template has it.
TEMPLATE = "<new> " + models.TEMPLATE
TOKENS = torch.tensor([[16, 2, 3, 17, 4]])
KINDS = {
    "resized": {},
    "trained whole": {"modules_to_save": ["embed_tokens", "lm_head"]},
    "trainable tokens": {"trainable_token_indices": [16, 17]},
    "adapted embeddings": {"target_modules": ["embed_tokens", "lm_head"]},
}


def larger_tokenizer(template=TEMPLATE, **special):
    tokenizer = models.make_tokenizer(template)
    tokenizer.add_tokens(["<new>", "<spare>"])
    tokenizer.add_special_tokens(special)
    return tokenizer


def write_adapter(folder, base, saves_embeddings="auto", **options):
    """As people make one: add tokens, resize, train and save. Returns its logits."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), larger_tokenizer()
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    settings = {"task_type": "CAUSAL_LM", "target_modules": ["q_proj"], "init_lora_weights": False} | options
    model = get_peft_model(model, LoraConfig(**settings))
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight) * weight.requires_grad
    model.save_pretrained(folder, save_embedding_layers=saves_embeddings)
    tokenizer.save_pretrained(folder)
    return model.eval()(TOKENS).logits


def logits_of(toy, folder):
    run, source = runs.compose(*toy), find_model(str(folder), None)
    return load_model(run, source, source.load_tokenizer(run), trainable=False).eval()(TOKENS).logits


def change_config(adapter, **changes):
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def adapter(tiny_model, tmp_path):
    write_adapter(tmp_path / "adapter", tiny_model)
    return tmp_path / "adapter"


@pytest.mark.parametrize("family", ["llama", "smollm3"], ids=["untied", "tied"])
@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_with_added_tokens_gives_the_logits_that_it_was_saved_with(toy, tiny_models, tmp_path, family, kind):
    expected = write_adapter(tmp_path / "adapter", tiny_models[family], **KINDS[kind])
    torch.testing.assert_close(logits_of(toy, tmp_path / "adapter"), expected)


@pytest.mark.parametrize(
    ("family", "kind", "strategy"),
    [
        ("llama", "resized", ("strategy=zero3", "backend.processes=2")),
        ("smollm3", "resized", ()),
        ("smollm3", "trained whole", ("trainer.beta=0.01",)),
        ("llama", "trainable tokens", ()),
        ("llama", "trained whole", ("strategy=zero3_lora", "backend.processes=2")),
    ],
)
def test_it_trains_further_and_exports(toy, tiny_models, tmp_path, cli, family, kind, strategy):
    before = write_adapter(tmp_path / "adapter", tiny_models[family], **KINDS[kind])
    folder = runs.train(*toy, *SHORT, f"model.id={tmp_path}/adapter", *strategy, "trainer.learning_rate=1e-5")
    assert folder.read_state()["share_prompts"]
    cli("export", folder.path, tmp_path / "export")
    after = AutoModelForCausalLM.from_pretrained(tmp_path / "export")(TOKENS).logits
    assert not torch.equal(after, before)
    torch.testing.assert_close(after, before, rtol=0, atol=0.05)
    cli("check", *toy, f"model.id={folder.path}", f"output_dir={tmp_path}/next")


def test_embeddings_that_train_whole_in_bfloat16_are_saved(toy, tiny_model, tmp_path):
    write_adapter(tmp_path / "adapter", tiny_model, **KINDS["trained whole"])
    folder = runs.train(*toy, *SHORT, f"model.id={tmp_path}/adapter", "model.dtype=bfloat16")
    assert any("embed_tokens" in name for name in runs.weights(folder))
    assert "grpo" in folder.read_state()["update_kept"]


def test_embeddings_of_the_usual_size_stay_in_the_adapter(toy, tiny_model, tmp_path):
    """Qwen has spare rows, so tokens are added and trained with no resizing."""
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), LoraConfig(target_modules=["q_proj"]))
    model.get_input_embeddings().weight.data[-1] = 7
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    saved = runs.weights(runs.train(*toy, *SHORT, f"model.id={tmp_path}/adapter"))
    assert saved["base_model.model.model.embed_tokens.weight"][-1, 0] == 7


def test_an_adapter_that_lost_its_embeddings_is_refused(toy, tiny_model, tmp_path, cli):
    write_adapter(tmp_path / "adapter", tiny_model, saves_embeddings=False)
    output = cli("check", *toy, f"model.id={tmp_path}/adapter", status=2)
    assert "'<new>', which has none" in output
    assert "save_embedding_layers=True" in output
    assert "'<new>'" in cli("eval", *toy, f"eval.baseline={tmp_path}/adapter", status=2)


def test_an_adapter_with_half_of_its_embeddings_is_refused(toy, tiny_model, tmp_path, cli):
    write_adapter(tmp_path / "adapter", tiny_model, saves_embeddings=False, modules_to_save=["embed_tokens"])
    assert "only one of the embeddings" in cli("check", *toy, f"model.id={tmp_path}/adapter", status=2)


def test_what_cannot_train_further_is_refused_with_a_way_that_can(toy, tiny_model, adapter, tmp_path, cli):
    assert "would not save" in cli("check", *toy, f"model.id={adapter}", "strategy=zero3_lora", status=2)
    assert "vLLM loads the base model's" in cli("check", *toy, f"model.id={adapter}", "rollout=vllm", status=2)
    write_adapter(tmp_path / "head", tiny_model, **KINDS["adapted embeddings"])
    assert "adapts the output layer" in cli("check", *toy, f"model.id={tmp_path}/head", status=2)
    cli("check", *toy, f"model.id={tmp_path}/head", "strategy=full")


def test_an_adapter_of_another_model_is_refused(toy, adapter, tiny_models, cli):
    change_config(adapter, base_model_name_or_path=str(tiny_models["qwen3"]))
    assert "q_proj.lora_B.weight has the shape [32, 8]" in cli("check", *toy, f"model.id={adapter}", status=2)
    change_config(adapter, target_modules=["c_attn"])
    assert "cannot be applied" in cli("check", *toy, f"model.id={adapter}", status=2)


def test_a_learned_prompt_is_refused(toy, tiny_model, tmp_path, cli):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    get_peft_model(AutoModelForCausalLM.from_pretrained(tiny_model), config).save_pretrained(tmp_path / "prompt")
    assert "learns a prompt" in cli("check", *toy, f"model.id={tmp_path}/prompt", status=2)


def test_an_adapters_weights_may_be_a_pickle_but_not_missing_or_cut_off(toy, adapter, cli):
    file, expected = adapter / "adapter_model.safetensors", logits_of(toy, adapter)
    torch.save(load_file(file), file.with_suffix(".bin"))
    file.write_bytes(file.read_bytes()[:-9])
    assert file.name in cli("check", *toy, f"model.id={adapter}", status=2)
    file.unlink()
    torch.testing.assert_close(logits_of(toy, adapter), expected)
    file.with_suffix(".bin").unlink()
    assert f"has no {file.name}" in cli("check", *toy, f"model.id={adapter}", status=2)


def test_an_adapter_on_the_hub_is_found_at_its_commit(toy, adapter, tmp_path, monkeypatch, cli):
    """The Hub's client is offline, and finds it in its cache."""
    commit, repository = "a" * 40, tmp_path / "hub/models--someone--adapter"
    snapshot = shutil.copytree(adapter, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert find_model("someone/adapter", None).adapter == str(snapshot)
    assert "the earlier adapter, continued" in cli("check", *toy, "model.id=someone/adapter")


@pytest.fixture
def with_tokenizer(tiny_model, tmp_path):
    def write(tokenizer):
        tokenizer.save_pretrained(shutil.copytree(tiny_model, tmp_path / "model"))
        return f"model.id={tmp_path}/model"

    return write


@pytest.mark.parametrize(
    "tokenizer",
    [
        larger_tokenizer,
        lambda: larger_tokenizer(models.TEMPLATE, eos_token="<stop>"),
        lambda: models.make_tokenizer(words=[*models.WORDS, "more"]),
    ],
    ids=["in the prompts", "the end", "another model's"],
)
def test_a_token_without_an_embedding_is_refused(toy, with_tokenizer, cli, tokenizer):
    output = cli("check", *toy, with_tokenizer(tokenizer()), status=2)
    assert "the model's embeddings have 16" in output
    assert "resize_token_embeddings" in output


def test_added_tokens_that_only_pad_or_are_not_used_do_no_harm(toy, with_tokenizer):
    model = with_tokenizer(larger_tokenizer(models.TEMPLATE, pad_token="<pad>"))
    assert runs.train(*toy, *SHORT, model, "share_prompts=false").read_metrics()
