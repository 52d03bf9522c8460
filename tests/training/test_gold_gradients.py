"""With plain SGD, one step's change of the weights is its gradient. Each is compared with a stock `SFTTrainer`'s."""

import numpy as np
import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from grpo_recipes.engine.sharing.log_probs import IGNORED
from grpo_recipes.training.gold import GoldRow
from tests.support import runs

pytestmark = pytest.mark.slow
RATE, ROWS = 0.05, 6
ONE_STEP = [
    *("strategy=full", "trainer.optim=sgd", "eval.size=0", "check.ignore=[rewards]", "trainer.save_strategy=no"),
    *(f"dataset.train_size={ROWS}", f"batch.prompts_per_step={ROWS}", "trainer.activation_checkpointing=false"),
]
SFT = ["method=sft", "sft.max_steps=1", f"sft.learning_rate={RATE}", "sft.max_grad_norm=0"]
GUIDED = [
    *("method=guided", "trainer.max_steps=1", f"trainer.learning_rate={RATE}", "trainer.max_grad_norm=0"),
    *("reward.judge._target_=toy_task.right_by_row", "trainer.temperature=0.7", "trainer.num_generations=3"),
]
NEVER_RIGHT = [*GUIDED, "reward.judge.every=0"]
# Three rows on each rank, of which only some fit into one pass.
TWO_RANKS = ["backend.processes=2", "batch.max_tokens=24"]
ZERO3 = [*TWO_RANKS, "strategy=zero3", "strategy.deepspeed.zero_allow_untested_optimizer=true"]


def gradient(model, weights):
    before = load_file(model / "model.safetensors")
    return torch.cat([(before[name] - weights[name].detach()).flatten() / RATE for name in sorted(before)])


def stock_gradient(model, rows, scratch, **settings):
    pairs = [{"prompt": row.prompt, "completion": f" {row.example.answer} "} for row in rows]
    plain = {"optim": "sgd", "max_grad_norm": 0, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    trainer = SFTTrainer(
        AutoModelForCausalLM.from_pretrained(model),
        SFTConfig(scratch, max_steps=1, learning_rate=RATE, per_device_train_batch_size=len(rows), **plain, **settings),
        train_dataset=Dataset.from_list(pairs),
        processing_class=AutoTokenizer.from_pretrained(model),
    )
    loss = trainer.train().training_loss
    return gradient(model, trainer.model.state_dict()), loss


@pytest.mark.parametrize(
    "settings",
    [
        SFT,
        [*SFT, "share_prompts=false", "sft.per_device_train_batch_size=3", "sft.gradient_accumulation_steps=2"],
        [*SFT, *TWO_RANKS, "sft.loss_type=dft", "trainer.activation_checkpointing=true"],
        [*SFT, *ZERO3],
        NEVER_RIGHT,
        [*NEVER_RIGHT, *TWO_RANKS, "share_prompts=false", "trainer.loss_type=grpo"],
        [*NEVER_RIGHT, *ZERO3, "trainer.beta=0.1"],
    ],
    ids=["sft", "sft-unshared", "sft-ddp-dft", "sft-zero3", "guided", "guided-ddp-unshared", "guided-zero3"],
)
@pytest.mark.oldest_torch
def test_the_gold_answers_give_the_gradient_of_a_stock_sft_trainer(toy, tiny_model, tmp_path, settings):
    common = [text for text in ONE_STEP if not (text == "strategy=full" and "strategy=zero3" in settings)]
    folder = runs.train(*toy, *common, *settings)
    loss_type = "dft" if "sft.loss_type=dft" in settings else "nll"
    expected, loss = stock_gradient(tiny_model, folder.read_split("train"), tmp_path / "stock", loss_type=loss_type)
    assert expected.abs().max() > 1e-2
    torch.testing.assert_close(gradient(tiny_model, runs.weights(folder)), expected, rtol=0, atol=2e-5)
    (step,) = folder.latest_log().read()
    assert step["loss"] == pytest.approx(loss, rel=1e-4) == step.get("gold_loss", loss)


@pytest.mark.parametrize("settings", [["share_prompts=false"], TWO_RANKS], ids=["unshared", "ddp"])
def test_a_weight_of_three_adds_the_gradient_of_the_first_tokens_twice_more(toy, tiny_model, tmp_path, settings):
    folder = runs.train(*toy, *ONE_STEP, *SFT, *settings, "augment.first_token_weight=3")
    usual, loss = stock_gradient(tiny_model, rows := folder.read_split("train"), tmp_path / "stock")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_model), AutoTokenizer.from_pretrained(tiny_model)
    replies = [tokenizer.encode(f" {row.example.answer} {tokenizer.eos_token}") for row in rows]
    for row, reply in zip(rows, replies, strict=True):
        logits = model(torch.tensor([tokenizer.encode(row.prompt)])).logits[0, -1]
        (-logits.log_softmax(-1)[reply[0]] / sum(map(len, replies))).backward()
    torch.optim.SGD(model.parameters(), RATE).step()
    expected = usual + 2 * gradient(tiny_model, model.state_dict())
    assert (expected - usual).abs().max() > 1e-2
    torch.testing.assert_close(gradient(tiny_model, runs.weights(folder)), expected, rtol=0, atol=2e-5)
    assert folder.latest_log().read()[0]["loss"] == pytest.approx(loss, rel=1e-4)


def test_each_reply_of_an_episode_has_a_first_token():
    labels = np.array([IGNORED, IGNORED, 5, 6, IGNORED, 7, 8, 9])
    assert GoldRow(np.arange(8), labels).opens_reply == [True, False, True, False, False]


def test_only_the_rows_that_were_never_right_learn_their_gold_answers(toy, tiny_model, tmp_path):
    """Doubling the gold answers' weight adds their gradient once more, and changes nothing else."""
    settings = [*toy, *ONE_STEP, *GUIDED, "reward.judge.every=2"]
    once, twice = (
        runs.train(*settings, f"method.stages.grpo.weight={n}", f"output_dir={tmp_path}/{n}") for n in (1, 2)
    )
    failed = [row for row in once.read_split("train") if int(row.example.id) % 2]
    (step,) = once.read_metrics()
    assert 0 < step["guided_rate"] == len(failed) / ROWS < 1
    assert step["full_match_rate"] == pytest.approx(1 - step["guided_rate"])
    whole = gradient(tiny_model, runs.weights(once))
    added = gradient(tiny_model, runs.weights(twice)) - whole
    expected, _ = stock_gradient(tiny_model, failed, tmp_path / "stock")
    # The sampled tokens of the other groups are in the divisor too.
    share = added.norm() / expected.norm()
    assert 0.05 < share < 0.9
    assert (whole - added).norm() > 0.1 * added.norm()
    torch.testing.assert_close(added, share * expected, rtol=0, atol=2e-5)


def test_where_every_group_has_a_correct_completion_it_is_plain_grpo(finished, toy):
    always_right = ["reward.judge._target_=toy_task.right_by_row", "reward.judge.every=1", "check.ignore=[rewards]"]
    folder = runs.train(*toy, "method=guided", *always_right, "eval.size=15")
    assert not any(step["guided_rate"] for step in folder.read_metrics())
    torch.testing.assert_close(runs.weights(folder), runs.weights(finished()), rtol=0, atol=0)
