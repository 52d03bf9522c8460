"""A user's own task, which a tiny random model learns in a few steps."""

import random

from grpo_recipes import Example


def examples(rows: int):
    chance = random.Random(0)
    for number in range(rows):
        request = " ".join(chance.choices("abcdefghi", k=chance.randint(6, 14)))
        yield Example(str(number), [{"role": "user", "content": request}], answer="yes")


def starts_with_answer(completion, example):
    return completion.split()[:1] == [example.answer]


def share_of_answer(completion, example):
    return completion.split().count(example.answer) / 6 + starts_with_answer(completion, example)
