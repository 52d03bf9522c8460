"""`reward=[tool_call,replies]`: a model grades an agent's words against the logged ones and the tools' results."""

import functools
import itertools
import json
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from grpo_recipes.chat.forms import calls_in
from grpo_recipes.chat.replies import after_thinking
from grpo_recipes.config.schema import VariableName
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.example import Example
from grpo_recipes.core.forms import ApiAddress
from grpo_recipes.core.messages import Message
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.llm_judge import LlmJudge
from grpo_recipes.rewards.term import Job, Samples, as_messages
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import shortened

_RUBRIC = """A reply is correct if it is true to the conversation and the tools' results, and gives the user the same \
outcome, facts or question as the logged agent did. Its wording, length and tone may differ. It is wrong if it \
contradicts a tool's result, claims an action that no result shows, makes up an amount, a date or another fact, or \
leaves out what the user needs. Where the logged agent contradicts a tool's result, the result holds."""
_TASK = """The document's `reply` has the messages that follow the conversation. A `reference` has those that \
followed in the log. Grade what the assistant says to the user in `reply`, and not its tool calls. All of it must be \
correct. Answer with one JSON object and nothing else: {"reason": "ONE SENTENCE", "correct": true or false}."""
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
                alike.setdefault(json.dumps(_said(batch.completions[place])), []).append(place)
            for said, same in alike.items():
                jobs.append(Job(same, functools.partial(self._grade, example, json.loads(said), len(same))))
        return jobs

    def _grade(self, example: Example, said: list[Message], copies: int) -> list[Verdict | None]:
        """One question covers all the replies of an episode."""
        replies, logged = _replies_in(said), _good_turns(example)
        if not replies:
            return [None] * copies
        if replies == _replies_in(logged):
            return [Verdict(True)] * copies
        document: dict[str, object] = {"conversation": example.messages, "reply": said}
        if logged:
            document["reference"] = logged
        return self._graded(_TASK, document, _verdict_in) * copies


def has_words_to_grade(example: Example) -> bool:
    """A row that is checked only has lost its logged words, and is graded by the tools' results alone."""
    if is_conversation(example.answer):
        return True
    return example.answer == [] and bool(example.demonstration or example.checked_only)


def _said(completion: str) -> list[Message]:
    """The user never sees the thinking."""
    messages = [Message(**message) for message in as_messages(completion)]
    for message in messages:
        if message["role"] == "assistant":
            message["content"] = (after_thinking(message["content"]) or "").strip()
    return messages


def _good_turns(example: Example) -> list[Message]:
    """A reply that the log marks as bad is no reference."""
    return [turn for turn in example.demonstration if turn.get("weight") != 0 or calls_in(turn)]


def _replies_in(messages: list[Message]) -> list[list[str]]:
    """The words of each turn that went to the user, and not to a tool."""
    replies = []
    for message, following in itertools.zip_longest(messages, messages[1:]):
        is_call = calls_in(message) or (following and following["role"] == "tool")
        if message["role"] == "assistant" and not is_call:
            replies.append(message["content"].split())
    return replies


def _verdict_in(answer: Any) -> list[Verdict | None]:
    correct = answer["correct"]
    # Some models put the word in quotes.
    if isinstance(correct, str):
        correct = {"true": True, "false": False}[correct.lower()]
    if not isinstance(correct, bool):
        raise ValueError(correct)
    reason = shortened(redact(str(answer.get("reason") or "")), _REASON_CHARACTERS)
    return [Verdict(correct, mistake=None if correct else "wrong_words", reason=reason)]
