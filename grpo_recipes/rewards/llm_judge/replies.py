"""`reward=[tool_call,replies]`: a model grades an agent's words against the logged ones and the tools' results."""

import functools
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from grpo_recipes.chat.replies import after_thinking
from grpo_recipes.config.schema import VariableName
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.core.forms import ApiAddress
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.llm_judge import LlmJudge
from grpo_recipes.rewards.term import Job, Samples
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import shortened

_RUBRIC = """A reply is correct if it is true to the conversation and the tools' results, and gives the user the same \
outcome, facts or question as the logged agent did. Its wording, length and tone may differ. It is wrong if it \
contradicts a tool's result, claims an action that no result shows, makes up an amount, a date or another fact, or \
leaves out what the user needs. Where the logged agent contradicts a tool's result, the result holds."""
_ANSWER = """Answer with one JSON object and nothing else: {"reason": "ONE SENTENCE", "correct": true or false}."""
_ONE_REPLY = f"""Grade the document's `reply`, which follows the conversation. A `reference` is what the logged agent \
said in its place. {_ANSWER}"""
_REASON_CHARACTERS = 500


class ReplyJudge(LlmJudge):
    """`rubric` adds a person's own rules to ours."""

    reviews = True

    def __init__(
        self,
        endpoint: ApiAddress,
        model: Annotated[str, Field(min_length=1)],
        rubric: str = "",
        concurrency: PositiveInt = 8,
        key_variable: VariableName | None = None,
        request: dict[str, Any] | None = None,
        timeout_seconds: float = 300,
    ) -> None:
        rubric = f"{_RUBRIC}\n\n{rubric}"
        super().__init__(endpoint, model, rubric, "score", None, concurrency, key_variable, request, timeout_seconds)

    def jobs(self, batch: Samples) -> list[Job]:
        self._connect()
        jobs = []
        for places in batch.groups():
            example = batch.examples[places[0]]
            if not has_words_to_grade(example):
                continue
            alike: dict[str, list[int]] = {}
            for place in places:
                completion = batch.completions[place]
                if not isinstance(completion, Episode):
                    alike.setdefault(_words(completion), []).append(place)
            for words, same in alike.items():
                jobs.append(Job(same, functools.partial(self._grade_reply, example, words, len(same))))
        return jobs

    def _grade_reply(self, example: Example, words: str, copies: int) -> list[Verdict]:
        document: dict[str, object] = {"conversation": example.messages}
        if example.demonstration:
            logged = _words(example.demonstration[-1]["content"])
            if words.split() == logged.split():
                return [Verdict(True)] * copies
            document["reference"] = logged
        return self._graded(_ONE_REPLY, document | {"reply": words}, _verdict_in) * copies


def has_words_to_grade(example: Example) -> bool:
    """A row that is checked only has lost its logged words, and is graded by the tools' results alone."""
    return example.answer == [] and bool(example.demonstration or example.checked_only)


def _words(reply: str) -> str:
    """The user never sees the thinking."""
    return (after_thinking(reply) or "").strip()


def _verdict_in(answer: Any) -> list[Verdict]:
    correct = answer["correct"]
    # Some models put the word in quotes.
    if isinstance(correct, str):
        correct = {"true": True, "false": False}[correct.lower()]
    if not isinstance(correct, bool):
        raise ValueError(correct)
    reason = shortened(redact(str(answer.get("reason") or "")), _REASON_CHARACTERS)
    return [Verdict(correct, mistake=None if correct else "wrong_words", reason=reason)]
