"""A completion whose reward failed is neither right nor wrong, in every figure."""

from types import SimpleNamespace

from grpo_recipes import Example, Verdict
from grpo_recipes.evaluation.evaluator import Completion, Evaluator
from grpo_recipes.evaluation.results import figures_of
from grpo_recipes.evaluation.wording import notes
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.shortcuts import best_constant
from grpo_recipes.run.run import Run


def score(text):
    if text == "fails":
        return Score(None, {}, Verdict(False), lost="the server is gone")
    return Score(float(text == "yes"), {}, Verdict(text == "yes"))


class Failing(Scorer):
    def score_all(self, texts, rows):
        return [score("fails" if row.id == "lost" else text) for text, row in zip(texts, rows, strict=True)]


def evaluate(folder, *sampled):
    """Each of two rows is answered rightly, and sampled as given."""
    evaluator = Evaluator(Run.from_folder(folder), Failing([], None))
    answerer = SimpleNamespace(
        prompt_lengths=lambda rows: [1] * len(rows),
        complete=lambda rows: [Completion("yes", False)] * len(rows),
        sample=lambda rows: [Completion(text, False) for text in " ".join(sampled).split()],
    )
    return figures_of(evaluator.answer(answerer, evaluator.rows[:2], samples=4), ["a", "b"])


def test_pass_at_k_counts_only_the_samples_that_were_scored(finished):
    figures = evaluate(finished(), "yes no fails fails", "fails fails fails fails")
    assert figures["pass_at"] == {"1": 0.5, "2": 1.0}
    assert "6 sampled completions are left out" in " ".join(notes({"before": None, "after": figures, "gain": None}))


def test_without_a_scored_sample_there_is_no_pass_at_k(finished):
    assert "pass_at" not in evaluate(finished(), *["fails"] * 8)


def test_the_constant_reply_is_measured_on_the_rows_that_were_scored():
    rows = [Example(name, [{"role": "user", "content": "?"}], [], "yes") for name in ("a", "b", "lost", "lost")]
    assert best_constant(Failing([], None), rows, "hermes", False)["accuracy"] == 1
