"""Asks a served model and its baseline for the held-out rows, and writes their figures side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.chat.replies import THINKING
from grpo_recipes.config.schema import ModelPrice
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.earlier import conversation_id
from grpo_recipes.evaluation.endpoint import EndpointAnswerer, OwnModel
from grpo_recipes.evaluation.endpoint_client import Role
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.kept_replies import KeptReplies
from grpo_recipes.evaluation.results import is_scored, outcome_of, write_results
from grpo_recipes.evaluation.usage import Spent, counted_replies, usage_of
from grpo_recipes.launch.stored import Stored
from grpo_recipes.run.chat_style import with_syntax
from grpo_recipes.run.models import find_model
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer, Served, Usage
from grpo_recipes.system.noise import captured_noise


@dataclass(frozen=True)
class _Side:
    """One model's answers to the evaluator's rows, and the replies that each of them took."""

    answers: list[Answer]
    spent: list[list[Spent]]
    warnings: list[str] = field(default_factory=list)


def ask_servers(run: Run, stored: Stored | None, kept: KeptReplies, is_named: bool) -> list[str]:
    """Writes the results, and returns what people should know about them. `is_named` is as in `OwnModel`."""
    # The answerer limits how many requests are open, and batches would only make it wait for the slowest.
    unbatched = run.model_copy(update={"eval": run.eval.model_copy(update={"batch_size": 1 << 30})})
    evaluator = Evaluator(unbatched, run.build_scorer())
    by_reward, tested = evaluator.by_reward, evaluator.held_out["test"]

    def ask(model: str, role: Role, is_named: bool) -> _Side:
        answerer = EndpointAnswerer(run, model, kept, _own_model(stored, is_named), role)
        answers = evaluator.answer(answerer, evaluator.rows, run.eval.samples)
        return _Side(answers, [answerer.spent_on(row.example) for row in evaluator.rows], list(answerer.warnings()))

    after = ask(run.model.id, "eval", is_named)
    before = None
    if run.eval.baseline:
        before = ask(run.eval.baseline, "baseline" if run.eval.baseline_endpoint else "eval", True)
    elif stored:
        before = _own_side(stored, run, evaluator)
    sides = [side for side in (after, before) if side]
    # Like the accuracies, the costs are those of the rows on which both models have a verdict.
    rows = [n for n in range(len(tested)) if is_scored(by_reward, *(side.answers[n] for side in sides))]

    served = Served(url=str(run.eval.endpoint), model=run.model.id, baseline=run.eval.baseline)
    warnings = [warning for side in sides for warning in side.warnings]
    if run.eval.baseline_endpoint:
        served["baseline_url"] = run.eval.baseline_endpoint
    if rows:
        served["usage"] = _usage(after, tested, rows, run.eval.price)
        warnings += _unpriced(served["usage"], run.eval.price, "eval.price")
    if rows and before:
        served["baseline_usage"] = _usage(before, tested, rows, run.eval.baseline_price)
        warnings += _unpriced(served["baseline_usage"], run.eval.baseline_price, "eval.baseline_price")
    if before and not run.eval.baseline:
        served["differing"] = [
            tested[n].example.id
            for n in rows
            if outcome_of(before.answers[n], by_reward) != outcome_of(after.answers[n], by_reward)
        ]
    write_results(evaluator, before.answers if before else None, after.answers, served=served)
    return list(dict.fromkeys(warnings))


def _usage(side: _Side, tested: Sequence[RenderedExample], rows: Sequence[int], price: ModelPrice) -> Usage:
    conversations = {conversation_id(tested[n].example) for n in rows}
    return usage_of([reply for n in rows for reply in side.spent[n]], len(conversations), price)


def _unpriced(usage: Usage, price: ModelPrice, setting: str) -> list[str]:
    if price == ModelPrice() or "dollars_per_1000" in usage:
        return []
    if price.per_hour is not None:
        return [f"{setting}.per_hour gives no cost, since only the replies of a server are timed."]
    return [f"{setting} gives no cost, since the tokens of some replies were not counted."]


def _own_model(stored: Stored | None, is_named: bool) -> OwnModel | None:
    if not stored:
        return None
    answers = {}
    # Where splits share an id, the test row's answer wins.
    for sample in reversed(stored.folder.read_samples()):
        messages = sample["after"].get("episode", {}).get("messages", ())
        answers[sample["id"]] = "\n".join([sample["after"]["completion"], *(each["content"] for each in messages)])
    # Some families think whatever the setting is.
    thinks = stored.run.model.thinking or any(mark in answer for answer in answers.values() for mark in THINKING)
    return OwnModel(answers, is_named, thinks)


def _own_side(stored: Stored, run: Run, evaluator: Evaluator) -> _Side | None:
    answers = _answers_of(stored, run, evaluator)
    if not answers:
        return None
    count_tokens = _token_counter(stored)
    pairs = zip(evaluator.rows, answers, strict=True)
    return _Side(answers, [counted_replies(row.prompt, answer, count_tokens) for row, answer in pairs])


def _token_counter(stored: Stored) -> Callable[[str], int]:
    try:
        with captured_noise():
            tokenizer = find_model(str(stored.folder.path), None).load_tokenizer(stored.run)
    except InputError:  # The model of a remote run need not have been fetched. Its tokens are then unknown.
        return lambda text: 0
    return lambda text: len(encode_prompts(tokenizer, [text])[0])


def _answers_of(stored: Stored, run: Run, evaluator: Evaluator) -> list[Answer] | None:
    """The trained model's, if the run answered these very rows under the same limits."""
    samples = [sample for sample in stored.folder.read_samples() if sample["split"] != "earlier"]
    same_limits = run.tools == stored.run.tools and run.max_completion_tokens == stored.run.max_completion_tokens
    answered = [(sample["id"], sample["prompt"]) for sample in samples]
    if not same_limits or answered != [(row.example.id, row.prompt) for row in evaluator.rows]:
        return None
    theirs = with_syntax(run, stored.run.reward.call_syntax)
    return Evaluator(theirs, theirs.build_scorer()).judge_again([sample["after"] for sample in samples])
