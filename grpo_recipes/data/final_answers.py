"""Fits a row with a short answer to the judges of final answers, whichever dataset it comes from."""

import functools
from dataclasses import replace

from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.core.messages import Message
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call
from grpo_recipes.rewards.final_answer import SECONDS, judge_answer
from grpo_recipes.rewards.final_answer.equivalence import LONGEST_ANSWER
from grpo_recipes.rewards.final_answer.marks import marked_answers
from grpo_recipes.rewards.final_answer.notation import is_formula, read_value, tidied

INSTRUCTION = 'End your final reply with a line that has "Answer:" and then only the answer.'
_MOST_WORDS = 30


def with_marked_answer(example: Example, episodes: bool) -> Example | Dropped:
    """The prompt asks for a marked answer and the gold reply has one, or else the row is left out."""
    marks = marked_answers(str(example.answer))
    if marks:
        example = replace(example, answer=marks[-1].text)
    obstacle = _obstacle(str(example.answer))
    if obstacle:
        return Dropped(example.id, obstacle)
    example = replace(example, demonstration=_marked_demonstration(example))
    if any(map(_asks_for_a_mark, example.messages)):
        return example
    # With live tools, a gold reply without a call would teach the model to guess.
    if not (example.demonstration or episodes):
        example = replace(example, demonstration=[Message(role="assistant", content=f"Answer: {example.answer}")])
    first, *rest = example.messages
    if first["role"] == "system":
        return replace(example, messages=[first | {"content": f"{first['content']}\n\n{INSTRUCTION}"}, *rest])
    return replace(example, messages=[Message(role="system", content=INSTRUCTION), first, *rest])


def _asks_for_a_mark(message: Message) -> bool:
    """A question may end with "Answer:" without asking for anything."""
    text = message["content"]
    return message["role"] in ("system", "user") and ("\\boxed" in text or "Answer:" in text.rstrip()[:-1])


def _marked_demonstration(example: Example) -> list[Message]:
    """One that ends with another answer stays as it is, for the check before the launch to find."""
    if not example.demonstration:
        return []
    *earlier, last = example.demonstration
    if marked_answers(last["content"]):
        return example.demonstration
    verdict = judge_answer(last["content"], example, SECONDS, computes=False)
    line = f"Answer: {example.answer}"
    if verdict.correct:
        return [*earlier, last | {"content": line}]
    if verdict.lenient:
        return [*earlier, last | {"content": f"{last['content']}\n{line}"}]
    return example.demonstration


@functools.lru_cache(maxsize=4096)
def _obstacle(answer: str) -> str | None:
    """Why no reply but an exact copy could be judged right."""
    too_long = "gold answer is too long to compare"
    if len(answer) > LONGEST_ANSWER:
        return too_long
    value = read_value(tidied(answer))
    if not value.text:
        return "gold answer cannot be parsed"
    if value.number is not None:
        return None
    if not (is_formula(value.text) and set(value.text) & set("\\{}^")):
        return too_long if len(value.text.split()) > _MOST_WORDS else None
    try:
        return None if call("maths", "is_readable", value.text, seconds=SECONDS) else "gold answer cannot be parsed"
    except LimitExceeded:
        return "gold answer cannot be parsed"
