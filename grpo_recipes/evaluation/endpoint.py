"""Lets a model behind an OpenAI-compatible server answer rows, with one reply each or with a whole episode."""

import json
import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import openai

from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.core.secrets import redact
from grpo_recipes.core.text import visible
from grpo_recipes.data.chat_forms import as_functions, with_call_ids
from grpo_recipes.data.prompts import with_observation
from grpo_recipes.evaluation.evaluator import Completion
from grpo_recipes.rewards.calls import Call, as_calls, parse_reply
from grpo_recipes.rewards.scorer import in_parallel
from grpo_recipes.rewards.syntaxes import write_calls
from grpo_recipes.run.run import Run
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox

KEY_VARIABLE = "OPENAI_API_KEY"
_AS_TEXT = "[The server returned this as text.]\n"


class Endpoint:
    """The client waits and repeats a request after a lost connection, a time-out, a rate limit or a server's error."""

    def __init__(self, run: Run) -> None:
        self.url, settings = str(run.eval.endpoint), run.eval
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=os.environ.get(KEY_VARIABLE, "").strip() or "none",
            max_retries=settings.retries,
            timeout=settings.timeout_seconds,
        )

    def only_model(self) -> str:
        try:
            names = [model.id for model in self._client.models.list()]
        except (openai.OpenAIError, ValueError, AttributeError, TypeError) as error:
            raise self.failure("list its models", error) from None
        if len(names) != 1:
            listed = visible(", ".join(map(str, names[:20]))) or "none"
            raise InputError(f"model.id: name the model to ask. The server at {self.url} has: {listed}.")
        return names[0]

    def chat(self, model: str, messages: list[Any], fields: dict[str, Any]) -> Any:
        return self._client.chat.completions.create(model=model, messages=messages, extra_body=fields)

    def failure(self, task: str, error: Exception) -> Exception:
        status = getattr(error, "status_code", None)
        fix = {
            400: "If it names a field, change that with eval.request.FIELD=VALUE, or drop it with null. vLLM needs "
            "--enable-auto-tool-choice and a --tool-call-parser.",
            401: f"Set {KEY_VARIABLE} to its key.",
            403: f"Set {KEY_VARIABLE} to a key that may use this model.",
            404: "Check model.id, and that eval.endpoint ends in /v1.",
        }.get(status or 0)
        text = redact(f"The server at {self.url} did not {task}: {visible(first_line(error)):.400}")
        if fix:
            return InputError(f"{text}\n{fix}")
        return ServiceError(f"{text}\nCheck the server and its log, lower eval.concurrency or raise eval.retries.")


@dataclass(frozen=True)
class _Reply:
    """`text` is the reply as a model would have written it. `calls` is None if the server passed on a broken one."""

    message: dict[str, Any]
    text: str
    calls: list[Call] | None
    tokens: int
    was_cut: bool


class EndpointAnswerer:
    def __init__(self, run: Run, endpoint: Endpoint, model: str) -> None:
        self._run, self._endpoint, self._model = run, endpoint, model
        self._toolbox, self._failure = Toolbox(run.tools), threading.Event()
        self._toolbox.try_out()

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        return [0] * len(rows)

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        return self._answer_all(rows, {"temperature": 0})

    def sample(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        return self._answer_all(rows, {name: self._run.trainer.get(name, 1.0) for name in ("temperature", "top_p")})

    def _answer_all(self, rows: Sequence[RenderedExample], sampling: dict[str, Any]) -> list[Completion]:
        def answer(row: RenderedExample) -> Completion:
            if self._failure.is_set():
                return Completion("", False)  # An earlier row's error is about to be raised.
            try:
                if self._run.tools.use:
                    return self._episode(row.example, sampling)
                reply = self._ask(row.example, for_server(row.example), sampling, self._run.max_completion_tokens)
                return Completion(reply.text, reply.was_cut)
            except BaseException:
                self._failure.set()
                raise

        return in_parallel(answer, list(rows), self._run.eval.concurrency)

    def _episode(self, example: Example, sampling: dict[str, Any]) -> Completion:
        limits, longest, tokens = self._run.tools, self._run.max_completion_tokens, 0
        dialogue, started = Dialogue.begin(self._toolbox, self._run, example), time.perf_counter()
        history = for_server(with_observation(example, dialogue.session.observation))
        try:
            while not dialogue.ending:
                room = min(longest - tokens, limits.max_turn_tokens or longest)
                reply = self._ask(replace(example, tools=dialogue.session.tools), history, sampling, room)
                tokens += reply.tokens
                was_cut = reply.was_cut or bool(reply.calls and tokens >= longest)
                following = dialogue.respond(reply.text, reply.calls or None, reply.calls is None, was_cut)
                if following and tokens >= longest:
                    dialogue.ending = "length_limit"
                elif following:
                    dialogue.add(following)
                    history += _as_history(reply, following)
        finally:
            dialogue.finish()
        return Completion(dialogue.episode(tokens, time.perf_counter() - started), dialogue.ending == "length_limit")

    def _ask(self, example: Example, messages: list[Any], sampling: dict[str, Any], room: int) -> _Reply:
        fields = {**sampling, "max_tokens": room}
        if example.tools:
            fields |= {"tools": as_functions(example.tools), "parallel_tool_calls": True}
        fields = {name: value for name, value in (fields | self._run.eval.request).items() if value is not None}
        try:
            return self._read(self._endpoint.chat(self._model, messages, fields), example)
        # The client does not validate an answer, so one in another shape fails while we read it.
        except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError) as error:
            raise self._endpoint.failure(f"answer the example {example.id}", error) from None

    def _read(self, response: Any, example: Example) -> _Reply:
        choice, syntax = response.choices[0], self._run.reward.call_syntax
        words, given = choice.message.content or "", choice.message.tool_calls or []
        made = [{"name": call.function.name, "arguments": _arguments(call.function.arguments)} for call in given]
        calls = as_calls(made) if made else []
        text = words.strip() if given else words
        if calls:
            written = write_calls([{"name": call.name, "arguments": call.arguments} for call in calls], syntax)
            text = f"{text}\n{written}".lstrip()
        elif calls is None:
            text = f"{text}\n<tool_call {json.dumps(made, ensure_ascii=False)}".lstrip()
        elif example.tools and self._holds_a_call(words, example):
            text, calls = _AS_TEXT + words, None
        sent = [
            _sent_call(call.id or f"call{n:05d}", each) for n, (call, each) in enumerate(zip(given, made, strict=True))
        ]
        message = {"role": "assistant", "content": words, "tool_calls": sent}
        tokens = getattr(response.usage, "completion_tokens", None) or 0
        return _Reply(message, text, calls, tokens, choice.finish_reason == "length")

    def _holds_a_call(self, words: str, example: Example) -> bool:
        reply = parse_reply(words, self._run.reward.call_syntax)
        listed = {tool["name"] for tool in example.tools}
        # An episode's answer may itself be JSON with a `name`.
        return "<tool_call" in reply.text or any(call.name in listed or not self._run.tools.use for call in reply.calls)


def _as_history(reply: _Reply, following: Sequence[Any]) -> list[Any]:
    if not reply.calls:
        return [{"role": "assistant", "content": reply.message["content"]}, *following]
    # Servers want a result for every call. Those beyond the limit share the last.
    return [reply.message] + [
        {"role": "tool", "tool_call_id": call["id"], "content": following[min(place, len(following) - 1)]["content"]}
        for place, call in enumerate(reply.message["tool_calls"])
    ]


def _arguments(given: object) -> object:
    """Some servers send an object in place of its text, or no text for no arguments."""
    try:
        return json.loads(given or "{}") if isinstance(given, str | None) else given
    except (ValueError, RecursionError):
        return given


def _sent_call(call_id: str, function: Any) -> dict[str, Any]:
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return {"id": call_id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def for_server(example: Example) -> list[Any]:
    messages = with_call_ids(example.messages)
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [_sent_call(call["id"], call["function"]) for call in message["tool_calls"]]
        elif message["role"] == "tool":
            message.pop("name", None)
    return messages
