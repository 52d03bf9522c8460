"""Rewards with the signatures that TRL's and verl's documentation show."""

import asyncio
import os
import time
from pathlib import Path

TRIES = []


def by_tokens(completion_ids, **kwargs):
    return [len(ids) / 100 for ids in completion_ids]


def says_the_word(prompts, completions, ground_truth, log_extra=None, log_metric=None, trainer_state=None):
    assert all(isinstance(text, str) for text in (*prompts, *completions))
    assert trainer_state.global_step >= 0
    rewards = [text.split().count(word) for text, word in zip(completions, ground_truth, strict=True)]
    log_extra("word", list(ground_truth))
    log_metric("words_said", sum(rewards) / len(rewards))
    return rewards


def for_one_task(completions, task, **kwargs):
    return [0.1 if kind == "odd" else None for kind in task]


async def after_a_wait(completions, **kwargs):
    await asyncio.sleep(0)
    return [0.1 * bool(text) for text in completions]


def in_messages(prompts, completions, factor=1, **kwargs):
    return [factor * (len(p) + len(c[0]["content"])) for p, c in zip(prompts, completions, strict=True)]


def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert data_source == "words"
    return {"score": extra_info["worth"] * (solution_str == ground_truth["word"]), "other": "text"}


def forgets_one(completions, **kwargs):
    return [0.0] * (len(completions) + 1)


class Throttled(Exception):
    status_code = 429


def troubled(completion, example):
    """What goes wrong is the completion's first word, for as many tries as its second says."""
    trouble, times = completion.split()
    TRIES.append(completion)
    if TRIES.count(completion) <= int(times):
        if trouble == "hang":
            time.sleep(30)
        raise {"throttle": Throttled, "bug": KeyError}[trouble]("no")
    return 1.0


async def troubled_coroutine(completion, example):
    if completion.startswith("hang"):
        await asyncio.sleep(30)
    return 1.0


def down_from_step_4(completions, trainer_state, **kwargs):
    if trainer_state.global_step >= 4 and Path(os.environ["TOY_DOWN"]).exists():
        raise ConnectionError("the service is gone")
    return [0.0] * len(completions)
