"""Drafts save passes, and do nothing else."""

import functools
from collections import Counter

import pytest
import torch

from grpo_recipes.engine.decoding.drafts import Draft, Drafts
from grpo_recipes.engine.decoding.passes import QueuedPasses
from grpo_recipes.engine.decoding.sampling import SamplerByNode
from tests.support.decoding import computed, config, ours, stock, uneven_prompts
from tests.support.models import WORDS, make_model

PROMPTS = uneven_prompts(1, repeats=4000)
SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 3, "max_new_tokens": 4, "repetition_penalty": 1.2}


@functools.cache
def stock_counts():
    return Counter(map(tuple, stock(make_model("llama").eval(), PROMPTS, config(**SAMPLING), seed=2)))


def chi_square_per_outcome(**options):
    """It is about 1 if our completions have the distribution of generate's."""
    ours_counts = Counter(map(tuple, ours(make_model("llama").eval(), PROMPTS, config(**SAMPLING), seed=1, **options)))
    outcomes = ours_counts | stock_counts()
    assert len(outcomes) > 30, "the comparison would be empty"
    squares = (
        (ours_counts[key] - stock_counts()[key]) ** 2 / (ours_counts[key] + stock_counts()[key]) for key in outcomes
    )
    return sum(squares) / len(outcomes)


def expecting(rank):
    return [(PROMPTS[0], stock_counts().most_common()[rank][0])]


@pytest.mark.parametrize("rank", [0, -1], ids=["the likeliest text", "the rarest text"])
def test_right_and_wrong_drafts_leave_the_distribution_as_it_is(rank):
    assert chi_square_per_outcome(expected=expecting(rank), passes=QueuedPasses()) < 1.5


def test_adversarial_drafts_leave_the_distribution_as_it_is(monkeypatch):
    """They claim to be nearly certain, differ between rows that are alike, and hold stop tokens and gaps."""
    chance, propose = torch.Generator().manual_seed(0), Drafts.propose

    def adversarial(self, completions, tails):
        draft = propose(self, completions, tails)
        noise = torch.randint(-1, len(WORDS), draft.tokens.shape, generator=chance)
        return Draft(torch.where(noise % 2 == 0, draft.tokens, noise), draft.match, 0.999**completions.depths)

    monkeypatch.setattr(Drafts, "propose", adversarial)
    assert chi_square_per_outcome(expected=expecting(0)) < 1.5


def test_a_sampler_that_leans_towards_the_draft_fails_that_test(monkeypatch):
    draw = SamplerByNode.draw

    def lenient(self, completions, nodes, inputs, time, logits):
        drawn = draw(self, completions, nodes, inputs, time, logits)
        leans = nodes.computed.roll(-1, -1) & (completions.depths == 0) & (torch.rand(drawn.shape) < 0.15)
        return torch.where(leans, inputs.roll(-1, -1), drawn)

    monkeypatch.setattr(SamplerByNode, "draw", lenient)
    assert chi_square_per_outcome(expected=expecting(0), passes=QueuedPasses()) > 2


def test_a_right_draft_takes_few_passes():
    model, prompts = make_model("qwen3").eval(), uneven_prompts(2, repeats=4)
    greedy = config(max_new_tokens=48, eos_token_id=99, repetition_penalty=1.5)
    expected, counts = stock(model, prompts, greedy), computed(model)
    assert ours(model, prompts, greedy, expected=list(zip(prompts, expected, strict=True))) == expected
    assert len(counts) <= 1 + 48 / 8


def test_a_model_that_repeats_itself_drafts_from_its_own_text():
    model, greedy = make_model("llama").eval(), config(max_new_tokens=120, eos_token_id=99)
    expected, counts = stock(model, [[2, 3, 4]], greedy), computed(model)
    assert ours(model, [[2, 3, 4]], greedy) == expected
    assert len(counts) < 120 / 1.5


def test_a_step_of_many_groups_has_room_for_drafts():
    """Each of the 256 rows has a prompt of its own, and so needs a node for its last token."""
    model, greedy = make_model("qwen3").eval(), config(max_new_tokens=16, eos_token_id=99)
    prompts = [[2, 3, first, second] for first in range(16) for second in range(16)]
    expected, counts = stock(model, prompts, greedy), computed(model)
    drafts = list(zip(prompts, expected, strict=True))
    assert ours(model, prompts, greedy, expected=drafts, passes=QueuedPasses()) == expected
    assert len(counts) < 16


@pytest.mark.parametrize("least", [None, 2], ids=["with drafts", "in step"])
def test_decoding_has_only_deterministic_operators(request, least):
    """`trainer.full_determinism` makes torch refuse any other."""
    model, prompts = make_model("llama").eval(), uneven_prompts(2, repeats=3)
    sampling = config(do_sample=True, max_new_tokens=6, min_new_tokens=least)
    expected = ours(model, prompts, sampling)
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    assert ours(model, prompts, sampling, passes=QueuedPasses()) == expected
