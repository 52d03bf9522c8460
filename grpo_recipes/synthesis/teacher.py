"""Asks the teacher within the budget. What it says is only ever parsed as JSON or kept as text."""

import json
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grpo_recipes.chat.replies import after_thinking, find_json
from grpo_recipes.core.messages import Message
from grpo_recipes.data.parsing.values import BadRow, check_storable
from grpo_recipes.evaluation.endpoint_client import Endpoint
from grpo_recipes.evaluation.kept_replies import digest_of
from grpo_recipes.run.run import Run
from grpo_recipes.synthesis.budget import Budget, Usage, tokens_in
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.progress import Progress


class Stopped(Exception):
    """The command is ending, so no further request is sent."""


class Teacher:
    def __init__(self, run: Run, budget: Budget, progress: Progress) -> None:
        self._endpoint = Endpoint(run, "teacher")
        self._max_tokens = run.teacher.max_tokens
        self._budget, self._progress = budget, progress
        self.model = run.teacher.model or self._endpoint.only_model()
        self.stopping = threading.Event()

    @property
    def notes(self) -> list[str]:
        return self._endpoint.client.notes

    def reply(self, fields: dict[str, Any], label: str) -> str:
        """Equal requests with different labels are each sampled."""
        request = {"model": self.model, **fields}
        key = digest_of([label, request])
        reply = self._progress.replies.get(key) or self._new_reply(request, key)
        words = after_thinking(reply["words"])
        if words is None or not reply["is_whole"]:
            raise Removed(Check.WHOLE_REPLY, reply["words"])
        return words.strip()

    def _new_reply(self, request: dict[str, Any], key: str) -> dict[str, Any]:
        prompt_tokens = tokens_in(json.dumps(request["messages"], ensure_ascii=False))

        def send() -> Any:
            if self.stopping.is_set():
                raise Stopped
            return self._endpoint.client.complete(request | {"max_tokens": self._max_tokens})

        with self._budget.reserving(Usage(1, prompt_tokens, self._max_tokens)):
            answer = self._endpoint.retried("answer", send)
            # A server that reports no usage must not switch the budget off.
            read = max(answer.prompt_tokens, 0) or prompt_tokens
            written = max(answer.completion_tokens, 0) or tokens_in(answer.reasoning + answer.words)
            usage = Usage(1, read, written)
            self._budget.pay(usage)
        reply = {"words": answer.words, "is_whole": not (answer.was_cut or answer.was_withheld)}
        self._progress.add_reply(key, reply, usage)
        return reply


@dataclass(frozen=True)
class Asker:
    """The teacher, for one part of one attempt."""

    teacher: Teacher
    label: str
    temperature: float

    def for_words(self, messages: Sequence[Message]) -> str:
        return self.teacher.reply({"messages": list(messages), "temperature": self.temperature}, self.label)

    def for_value(self, messages: Sequence[Message], key: str, schema: dict[str, Any]) -> Any:
        """The value under the one key of a JSON reply. A server may ignore the schema, so callers check the value."""
        form = {"type": "json_schema", "json_schema": {"name": key, "schema": object_of(**{key: schema})}}
        fields = {"messages": list(messages), "temperature": self.temperature, "response_format": form}
        words = self.teacher.reply(fields, self.label)
        try:
            value = json.loads(find_json(words) or "")[key]
            check_storable(value)
        except (ValueError, LookupError, TypeError, BadRow):
            raise Removed(Check.READABLE, words) from None
        return value


def object_of(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
