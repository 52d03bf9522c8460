"""`reward=math`: the marked answer, or a reply that is only a value, must be equivalent to the gold one."""

from dataclasses import dataclass, replace

from pydantic import PositiveFloat

from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.final_answer import SECONDS, is_text, judge_answer


@dataclass(frozen=True)
class Math:
    seconds: PositiveFloat = SECONDS

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not is_text(example.answer):
            return None
        verdict = judge_answer(completion, example, self.seconds, computes=True)
        return replace(verdict, credit=0.1) if verdict.mistake == "wrong_answer" else verdict

    def write_answer(self, example: Example) -> str | None:
        return f"\\boxed{{{example.answer}}}" if is_text(example.answer) else None
