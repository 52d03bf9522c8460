"""What a method that learns from gold answers, and the derived rows, need of the data."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.config.batch import sft_batch
from grpo_recipes.config.schema import Method
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.data.augment import KINDS, derived_kind
from grpo_recipes.engine.sharing.tree import common_to_all
from grpo_recipes.launch.checks.answers import PLAYED_ROWS
from grpo_recipes.launch.estimate.workload import SupervisedWork
from grpo_recipes.rewards.shortcuts import score_texts
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.run.run import Run
from grpo_recipes.training.gold import CHECKED_ONLY, TOO_LONG, GoldAnswers
from grpo_recipes.training.stage import build_stages

_TRIED_ROWS = 100
_TOLERATED_SHARE = 0.1


@dataclass(frozen=True)
class GoldCount:
    """The lengths, in tokens, are those of a sample. `shared_tokens` is what all its prompts begin with."""

    usable: int
    left_out: Counter[str]
    mean_tokens: float
    shared_tokens: int
    judged_wrong: list[str]
    judged: int
    thinks: bool

    def describe(self) -> str:
        total = self.usable + self.left_out.total()
        others = [f"{count} {reason}" for reason, count in self.left_out.most_common()]
        return "; ".join([f"{self.usable} of {total} training rows have a gold answer to learn", *others])


def count_gold(run: Run, rows: Sequence[RenderedExample], tokenizer: Any) -> GoldCount | None:
    if not any(stage.learns_from_gold for stage in build_stages(run).values()):
        return None
    gold = GoldAnswers(run, rows, tokenizer)
    renderer = PromptRenderer(tokenizer, run, "")
    usable = gold.usable
    sample = random.Random(0).sample(usable, min(len(usable), _TRIED_ROWS))
    sequences = [gold.row(number, observes=False).tokens for number in sample]
    examples = [rows[number].example for number in sample]
    # The other gold answers are tried with the rewards.
    # A logged conversation's has its failed calls too, and its good ones were replayed when it was read.
    shown = [row for row in examples if row.demonstration == gold.turns(row) and not is_conversation(row.answer)]
    if measures_reward(run.reward, shown):
        shown = []
    scorer = run.build_scorer().without_models()
    if scorer.replayer:
        shown = shown[:PLAYED_ROWS]
    scripts = [[renderer.render_reply(m) for m in row.demonstration if m["role"] == "assistant"] for row in shown]
    if scorer.replayer:
        scores = scorer.score_all(scorer.replayer.play(scripts, shown), shown)
    else:
        scores = score_texts(scorer, [replies[-1] for replies in scripts], shown, bool(run.tools.use))
    return GoldCount(
        usable=len(usable),
        left_out=gold.left_out,
        mean_tokens=statistics.fmean(map(len, sequences)) if sequences else 0,
        shared_tokens=common_to_all(sequences),
        judged_wrong=[row.id for row, score in zip(shown, scores, strict=True) if not score.verdict.correct],
        judged=len(shown),
        thinks=any("</think>" in turn["content"] for row in examples for turn in row.demonstration),
    )


def unused_gold_share(run: Run, rows: Sequence[RenderedExample], tokenizer: Any) -> float:
    """The share of the rows that have a gold answer to learn, in a run of GRPO alone. In any other it is 0."""
    if run.method != Method() or run.model.thinking:
        return 0
    sample = random.Random(0).sample(rows, min(len(rows), _TRIED_ROWS))
    # A bare final answer teaches a model to skip its reasoning, so only calls and demonstrations count.
    gold = GoldAnswers(run, sample, tokenizer)
    examples = [sample[number].example for number in gold.usable]
    return sum(bool(row.demonstration) or is_calls(row.answer) for row in examples) / len(sample)


def check_gold(run: Run, gold: GoldCount, hardware: Hardware) -> Iterator[Finding]:
    # Where the person has chosen to have few demonstrations, they are repeated to fill a step.
    checked_only = gold.left_out[CHECKED_ONLY]
    needed = sft_batch(run, hardware.world_size).rows if "sft" in run.method.stages and not checked_only else 1
    if gold.usable < needed:
        step = f", and a supervised step takes {needed} (batch.prompts_per_step)" if gold.usable else ""
        fix = "Raise those limits" if gold.left_out[TOO_LONG] else "Give the rows a `demonstration`"
        if checked_only and not gold.left_out[TOO_LONG]:
            fix += " and no mark `checked_only`, raise dataset.demonstrations"
        yield Finding(f"method: {gold.describe()}{step}. {fix}, or use method=grpo, which needs only a reward.")
    elif gold.left_out.total() - checked_only > _TOLERATED_SHARE * gold.usable:
        yield warning(f"Only {gold.describe()}.")
    if gold.judged_wrong:
        yield Finding(
            f"The reward takes {len(gold.judged_wrong)} of {gold.judged} demonstrations as wrong, such as that of the "
            f"example {gold.judged_wrong[0]}, so the model would be taught wrong answers. Correct or remove them.",
            refuses=len(gold.judged_wrong) > _TOLERATED_SHARE * gold.judged,
            topic="rewards",
        )
    if run.model.thinking and gold.usable and not gold.thinks:
        yield warning("model.thinking=true, but the gold answers have no thinking, so the model will learn to skip it.")


def supervised_work(run: Run, gold: GoldCount, hardware: Hardware) -> SupervisedWork:
    rows = sft_batch(run, hardware.world_size).rows
    steps = run.sft.get("max_steps", -1)
    if steps < 0:
        steps = math.ceil(run.sft.get("num_train_epochs", 1) * max(gold.usable // rows, 1))
    return SupervisedWork(steps, rows, gold.mean_tokens, gold.shared_tokens)


def check_derived_rows(run: Run, rows: Sequence[RenderedExample]) -> Iterator[Finding]:
    found = {derived_kind(row.example) for row in rows}
    for kind in KINDS:
        if getattr(run.augment, kind) and kind not in found:
            yield warning(
                f"augment.{kind} gives no rows. It needs training rows whose answers call tools of their own, with "
                "descriptions, and other rows with other tools."
            )
