"""Sampling among the likeliest tokens, and a loss that is normalised over the same ones."""

import pytest
import torch

from grpo_recipes.engine.decoding.generate import Generator
from grpo_recipes.engine.decoding.passes import ExactPasses, QueuedPasses
from tests.support import runs
from tests.support.decoding import LIMIT, config, uneven_prompts
from tests.support.models import make_model


@pytest.mark.parametrize("passes", [ExactPasses(), QueuedPasses()], ids=["exact", "queued"])
@pytest.mark.parametrize("settings", [{}, {"min_new_tokens": 1}], ids=["drafts", "in_step"])
def test_the_candidates_are_the_likeliest_tokens_that_the_settings_leave(settings, passes):
    model, prompts = make_model("llama").eval(), uneven_prompts(3, repeats=4)
    sampling = config(do_sample=True, max_new_tokens=12, top_k=0, min_p=0.8, **settings)
    torch.manual_seed(0)
    completions, candidates = Generator(LIMIT, passes=passes).sample(model, prompts, sampling, 3)
    sizes = set()
    for prompt, completion, theirs in zip(prompts, completions, candidates, strict=True):
        chances = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1].softmax(-1)
        if settings:
            chances[0, sampling.eos_token_id] = 0
        for token, among, best in zip(completion, theirs, chances, strict=True):
            assert token in among
            assert among == [each for each in best.topk(3).indices.tolist() if best[each] >= 0.8 * best.max()]
            sizes.add(len(among))
    assert 3 in sizes
    assert len(sizes) > 1


def test_each_candidate_is_drawn_as_often_as_its_share_of_them_says():
    model, prompt = make_model("llama").eval(), [2, 3, 4]
    torch.manual_seed(0)
    sampling = config(do_sample=True, max_new_tokens=1, top_k=0, temperature=0.2)
    completions, _ = Generator(LIMIT).sample(model, [prompt] * 2000, sampling, 3)
    scores, tokens = model(torch.tensor([prompt])).logits[0, -1].topk(3)
    shares = [completions.count([token]) / 2000 for token in tokens.tolist()]
    assert shares == pytest.approx((scores / 0.2).softmax(-1).tolist(), abs=0.04)


@pytest.mark.slow
def test_a_token_that_had_no_rival_teaches_nothing(toy, tmp_path):
    """This min_p leaves one candidate. A loss over the whole vocabulary would still move the weights."""
    settings = [*toy, "trainer.max_steps=1", "eval.size=0", "check.ignore=[rewards]", "trainer.min_p=0.99999"]
    settings += ["method=rejection", "reward.judge._target_=toy_task.right_by_row", "reward.judge.every=1"]
    (whole,) = runs.train(*settings).read_metrics()
    (limited,) = runs.train(*settings, "decoding.candidates=4", f"output_dir={tmp_path}/limited").read_metrics()
    assert whole["grad_norm"] > 1e-2
    assert limited["grad_norm"] < 1e-5
