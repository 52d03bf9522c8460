"""Who is given which drafts."""

import pytest

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.decoding import loop
from grpo_recipes.evaluation.answerer import ModelAnswerer
from tests.support import runs
from tests.support.decoding import LIMIT
from tests.support.in_process import trainer_for
from tests.support.models import WORDS


def test_training_drafts_from_the_gold_answer_and_evaluation_does_not(toy, monkeypatch):
    given, drafts = [], loop.Drafts
    monkeypatch.setattr(
        loop, "Drafts", lambda groups, expected, *rest: given.append(expected) or drafts(groups, expected, *rest)
    )
    run = runs.compose(*toy)
    with trainer_for(*toy, "trainer.max_steps=1") as trainer:
        trainer.train()
        rows = [RenderedExample(example, "user a b") for example in run.load_examples().examples[:2]]
        ModelAnswerer(run, trainer.model, trainer.processing_class, LIMIT).complete(rows)
    training, evaluation = given
    assert [completion for _, completion in training] == [[WORDS.index("yes"), 0]] * 2
    assert not evaluation


@pytest.mark.slow
def test_a_run_learns_the_same_with_and_without_drafts(finished, toy):
    plain, drafted = runs.train(*toy, "decoding.draft_tokens=0"), finished()
    assert [line["reward"] for line in plain.read_metrics()] == [line["reward"] for line in drafted.read_metrics()]
    assert runs.untimed_evaluation(plain) == runs.untimed_evaluation(drafted)
