"""The verb `score`: the run's rewards, on completions from a file."""

import json
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from grpo_recipes.cli.command import Command
from grpo_recipes.cli.records import reserved_output
from grpo_recipes.config.compose import shipped_models
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.core.example import Example
from grpo_recipes.data.files.row import id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.evaluation.conversations import describe_scored
from grpo_recipes.reports.summary import describe_usage
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.rewards.term import Samples
from grpo_recipes.rewards.tool_call.free_text import unknown_arguments
from grpo_recipes.run.chat_style import settle_style
from grpo_recipes.run.limits import fit_limits
from grpo_recipes.run.models import find_model
from grpo_recipes.run.reward_terms import missing_columns
from grpo_recipes.run.run import Run
from grpo_recipes.system.noise import captured_noise
from grpo_recipes.tools.dialogue import ScriptedModel
from grpo_recipes.tools.toolbox import Toolbox


def score(command: Command) -> int:
    with reserved_output() as records:
        return _print_scores(command, records)


def _print_scores(command: Command, records: TextIO) -> int:
    path, command = command.take("completions")
    if not path:
        raise InputError("score needs completions=FILE: JSON Lines with `id` and `completion`.")
    run = _with_known_syntax(command.compose())
    completions = _read_completions(path)
    collection = run.load_examples()
    run = fit_limits(run, collection.examples)
    scorer = run.build_scorer()
    refuse(unknown_arguments(run.reward.free_text, collection.examples))
    refuse(missing_columns(run.reward, collection.examples))
    examples = {example.id: example for example in collection.examples}
    dropped = {row.id: f"the row was dropped: {row.reason}" for row in collection.dropped}
    known = [(row_id, completion) for row_id, completion in completions if row_id in examples]
    rows = [examples[row_id] for row_id, _ in known]
    scores = scorer.score_batch(Samples(_played(run, scorer, [replies for _, replies in known], rows), rows, True))
    results = iter(scores)
    knows_correct = scorer.judge or scorer.without_models().terms
    for row_id, _ in completions:
        line: dict[str, Any] = {"id": row_id, "correct": None, "reward": None, "rewards": {}}
        result = next(results) if row_id in examples else None
        if result is None:
            line["error"] = dropped.get(row_id, "unknown id: the dataset has no such row")
        elif result.problem:
            line["error"] = result.problem
        else:
            correct = bool(result.verdict.correct) if knows_correct else None
            line.update(correct=correct, reward=result.total, rewards=result.terms)
            if result.verdict.harmful is not None:
                line.update(harmful=result.verdict.harmful, mistake=result.verdict.mistake)
            if result.review:
                line["words"] = {"correct": result.review.correct, "reason": result.review.reason}
        print(json.dumps(line), file=records)
    for sentence in [*describe_scored(scores, rows), *describe_usage(scorer.usage())]:
        print(sentence, file=sys.stderr)
    return int(any(result.failures for result in scores))


def _played(run: Run, scorer: Scorer, scripts: list[list[str]], rows: list[Example]) -> Sequence[str]:
    """Where a reward may look at the environment, or there are several replies, their calls are run."""
    if not scorer.replayer and all(len(replies) == 1 for replies in scripts):
        return [replies[0] for replies in scripts]
    if not run.tools.use:
        raise InputError("completions: a list of replies is an episode, which needs live tools. Add tools=NAME.")
    return (scorer.replayer or ScriptedModel(Toolbox(run.tools), run)).play(scripts, rows)


def _with_known_syntax(run: Run) -> Run:
    """Only a model that we do not ship is looked up, and scoring goes on without one that cannot be."""
    if run.reward.call_syntax != "auto" or (run.model.id in shipped_models() and not run.model.chat_template):
        return run
    try:
        with captured_noise():
            return settle_style(run, find_model(run.model.id, run.model.revision).load_tokenizer(run))
    except InputError as error:
        if run.model.chat_template:
            raise
        print(
            f"warning: {error}\nCalls are read in the syntax `hermes`. Set reward.call_syntax for another.",
            file=sys.stderr,
        )
        return run


def _read_completions(path: str) -> list[tuple[str, list[str]]]:
    completions = []
    for row in Source(path, ("id", "completion"), setting="completions").rows():
        row_id, completion = row.values.get("id"), row.values.get("completion")
        replies = completion if isinstance(completion, list) and completion else [completion]
        if row.error or not isinstance(row_id, str | int | float) or not all(isinstance(r, str) for r in replies):
            raise InputError(f"completions: {row.place}: {row.error or 'needs an `id`, and a `completion` as text'}.")
        completions.append((id_text(row_id), list(map(str, replies))))
    return completions
