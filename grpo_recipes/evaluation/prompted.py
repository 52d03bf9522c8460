"""The baseline `prompted`: the untrained model with a few training rows as examples. Training must beat it."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from grpo_recipes.chat.few_shot import FewShotRenderer
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer, PromptedAnswer


@dataclass(frozen=True)
class Prompted:
    """The `examples` add `tokens` to each prompt, of which the longest has `prompt_tokens` without them."""

    renderer: FewShotRenderer
    examples: list[Example]
    tokens: int
    prompt_tokens: int

    def render(self, row: Example) -> str:
        return self.renderer.render(row, self.examples)

    @property
    def digest(self) -> str:
        shown = [(example.messages, example.tools) for example in self.examples]
        return hashlib.sha256(repr(shown).encode(errors="replace")).hexdigest()[:12]

    def answer(self, evaluator: Evaluator, answerer: ModelAnswerer) -> list[PromptedAnswer]:
        """To the test rows alone, since nothing is chosen by these answers."""
        rows = [RenderedExample(row.example, self.render(row.example)) for row in evaluator.held_out["test"]]
        batch_size = smaller_batch(evaluator.run, self.prompt_tokens, self.tokens)
        smaller = copy.copy(evaluator)
        smaller.run = with_settings(evaluator.run, {"eval.batch_size": batch_size})
        return list(map(self._marked, smaller.answer(answerer.after_examples(rows, self.render), rows)))

    def judge_again(self, evaluator: Evaluator, baseline: Sequence[Answer]) -> list[PromptedAnswer]:
        """Those in another run's `baseline`, under this run's rewards. There are none if it had other examples."""
        theirs = [answer["prompted"] for answer in baseline if "prompted" in answer]
        if not theirs or theirs[0]["digest"] != self.digest:
            return []
        return list(map(self._marked, evaluator.judge_again([each["answer"] for each in theirs])))

    def _marked(self, answer: Answer) -> PromptedAnswer:
        return PromptedAnswer(answer=answer, examples=len(self.examples), digest=self.digest)


def smaller_batch(run: Run, prompt_tokens: int, example_tokens: int) -> int:
    """Each row may keep its own copy of the examples while it decodes, and a batch must need no more memory for it."""
    usual = prompt_tokens + run.max_completion_tokens
    return max(run.eval.batch_size * usual // (usual + example_tokens), 1)
