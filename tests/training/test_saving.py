"""When checkpoints are written, and how much of the update the saved model holds."""

import json

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from grpo_recipes.store import checkpoints
from grpo_recipes.system.signals import Interrupted
from grpo_recipes.training.checkpointing import CheckpointTimer
from grpo_recipes.training.update_kept import sample_start, share_kept_in_bfloat16
from tests.support import runs
from tests.support.in_process import trainer_for

BY_TIME = ("trainer.save_steps=null", "trainer.max_steps=3", "trainer.save_total_limit=9", "eval.size=0")


def test_a_slow_checkpoint_puts_off_the_next(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("grpo_recipes.training.checkpointing.time.monotonic", lambda: now[0])
    timer = CheckpointTimer(runs.compose())
    for save_seconds, interval in [(0, 300), (43, 1290), (900, 3600)]:
        timer.restart(save_seconds)
        now[0] += interval - 1
        assert not timer.is_due()
        now[0] += 1
        assert timer.is_due()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "saved"),
    [
        ([], {3}),
        (["checkpoint_minutes=1e-9", "backend.processes=2"], {1, 2, 3}),
        (["checkpoint_minutes=1e-9", "trainer.save_steps=2"], {2, 3}),
    ],
)
def test_checkpoints_go_by_the_clock_unless_steps_are_given(toy, overrides, saved):
    folder = runs.train(*toy, *BY_TIME, *overrides)
    assert checkpoints.whole_steps(folder.checkpoints) == saved


@pytest.mark.slow
def test_a_run_stores_what_was_worked_out_and_warms_up(toy):
    folder = runs.train(
        *toy, "batch.prompts_per_step=2", "trainer.warmup_steps=2", "trainer.max_steps=4", "eval.size=0"
    )
    assert [line["learning_rate"] for line in folder.read_metrics()] == [0, 2.5e-3, 5e-3, 5e-3]
    assert "auto" not in runs.stored_settings(folder)["trainer"].values()


def test_an_interrupted_evaluation_leaves_activation_checkpointing_on(toy):
    with trainer_for(*toy) as trainer:
        trainer.train()
        with pytest.raises(Interrupted), trainer.model_for_generation():
            assert not trainer.transformers_model(trainer.model).is_activation_checkpointing
            raise Interrupted("a judge that is down")
        assert trainer.transformers_model(trainer.model).is_activation_checkpointing


@pytest.mark.parametrize(("move", "kept"), [(1e-5, 0.33), (3e-5, 0.75), (1e-4, 0.99)])
def test_the_sample_measures_what_rounding_keeps(move, kept):
    """These weights have the deviation of SmolLM3's."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(1024, 1024, bias=False)
    layer.weight.data = (0.017 * torch.randn(1024, 1024)).bfloat16().float()
    start = sample_start(layer)
    assert share_kept_in_bfloat16(layer, start) is None
    layer.weight.data += move * torch.randn(1024, 1024)
    assert share_kept_in_bfloat16(layer, start) == pytest.approx(kept, abs=0.05)


@pytest.fixture
def smollm2_layers(downloads, tmp_path):
    """SmolLM2-135M with its first two layers, since what rounding keeps depends on the sizes of real weights."""
    name, folder = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "smollm2"
    AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=2).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return folder


def along(update, moved):
    return float(
        sum((update[name] * moved[name]).sum() for name in update) / sum((u * u).sum() for u in update.values())
    )


@pytest.mark.parametrize("strategy", ["zero2", "zero3"])
def test_a_small_update_of_real_weights_is_measured_and_saved_whole(smollm2_layers, tmp_path, strategy):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    model = smollm2_layers
    folder = runs.train(
        *(f"model.id={model}", f"output_dir={tmp_path}/run", "dataset=builtin", "dataset.rows=8", "dataset.tools=3"),
        *(
            f"strategy={strategy}",
            "backend.processes=2",
            "model.dtype=bfloat16",
            "eval.size=0",
            "prompt.tool_style=brief",
        ),
        *("method=sft", "sft.max_steps=2", "sft.learning_rate=1e-5", "batch.prompts_per_step=2"),
    )
    start = {name: weight.double() for name, weight in load_file(model / "model.safetensors").items()}
    master = get_fp32_state_dict_from_zero_checkpoint(checkpoints.at_step(folder.sft.checkpoints, 2))
    saved = runs.weights(folder)
    assert saved.keys() == start.keys()
    torch.testing.assert_close(saved, {name: master[name] for name in saved}, rtol=0, atol=0)
    assert json.loads((folder.model / "config.json").read_text())["dtype"] == "float32"

    update = {name: saved[name].double() - start[name] for name in start}
    rounded = along(update, {name: saved[name].bfloat16().double() - start[name] for name in start})
    assert rounded < 0.2
    state = folder.read_state()
    assert state["update_kept"] == {"sft": {"saved": 1, "in_bfloat16": pytest.approx(rounded, abs=0.02)}}
    assert "Raise sft.learning_rate" in state["warnings"][0]


@pytest.mark.slow
def test_an_update_that_bfloat16_holds_is_saved_in_it(toy):
    folder = runs.train(*toy, "strategy=zero2", "model.dtype=bfloat16", "trainer.max_steps=2", "eval.size=0")
    assert {weight.dtype for weight in runs.weights(folder).values()} == {torch.bfloat16}
    assert folder.read_state()["update_kept"]["grpo"]["saved"] > 0.9


@pytest.mark.slow
def test_a_sharded_adapter_is_saved_from_its_master_weights(toy):
    settings = "strategy=zero3_lora", "backend.processes=2", "model.dtype=bfloat16", "strategy.saved_dtype=float32"
    folder = runs.train(*toy, *settings, "trainer.max_steps=2", "eval.size=0")
    saved, rounded = runs.weights(folder), load_file(folder.checkpoints / "checkpoint-2/adapter_model.safetensors")
    assert {weight.dtype for weight in saved.values()} == {torch.float32}
    torch.testing.assert_close({name: weight.bfloat16() for name, weight in saved.items()}, rounded, rtol=0, atol=0)
