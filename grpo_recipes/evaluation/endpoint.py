"""Lets a model behind an OpenAI-compatible server answer rows, with one reply each or with a whole episode."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from grpo_recipes.chat.calls import Call, as_calls, parse_reply
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.forms import as_functions, with_call_ids
from grpo_recipes.chat.prompts import with_observation
from grpo_recipes.clients.chat import ChatClient, ChatReply, HttpError
from grpo_recipes.core.episode import Episode, Outcome
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.evaluation.evaluator import Completion
from grpo_recipes.evaluation.kept_replies import KeptReplies
from grpo_recipes.run.run import Run
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.system.retries import BadReply, RetryPolicy, is_transient
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox

T = TypeVar("T")
_AS_TEXT = "[The server returned this as text.]\n"
_WITHHELD = "eval.endpoint: the server's filter withheld the reply"
_FIRST_WAIT_SECONDS, _OPENING_CHARS = 0.5, 80


class Endpoint:
    """Repeats a request after a transient error, and words one that lasts."""

    def __init__(self, run: Run) -> None:
        settings = run.eval
        self.client = ChatClient(
            str(settings.endpoint), settings.key_variable, settings.timeout_seconds, settings.request
        )
        self._policy = RetryPolicy(settings.timeout_seconds, settings.retries, _FIRST_WAIT_SECONDS)

    def only_model(self) -> str:
        names = self._retried("list its models", self.client.models)
        if len(names) != 1:
            listed = visible(", ".join(names[:20])) or "none"
            raise InputError(f"model.id: name the model to ask. The server at {self.client.url} has: {listed}.")
        return names[0]

    def complete(self, request: dict[str, Any], example: Example) -> ChatReply:
        return self._retried(f"answer the example {example.id}", lambda: self.client.complete(request))

    def _retried(self, task: str, attempt: Callable[[], T]) -> T:
        try:
            return self._policy.call(attempt)
        except (HttpError, BadReply, ConnectionError, TimeoutError) as error:
            kind = ServiceError if is_transient(error) else InputError
            cause = visible(redact(str(error)))
            raise kind(f"The server at {self.client.url} did not {task}: {cause}\n{self._advice(error)}") from None

    def _advice(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return "If it is only slow, raise eval.timeout_seconds. If its model never ends, set eval.max_tokens."
        if is_transient(error) or not isinstance(error, HttpError):
            return "Check the server and its log, lower eval.concurrency or raise eval.retries."
        if error.status in (401, 403):
            return self.client.key_advice("eval.key_variable")
        if error.status == 404:
            return "Check model.id, and that eval.endpoint ends in /v1."
        return (
            "If it names a field, change that with eval.request.FIELD=VALUE, or drop it with null. vLLM needs "
            "--enable-auto-tool-choice and a --tool-call-parser."
        )


@dataclass(frozen=True)
class OwnModel:
    """The served model may be a run's own, which must be held to the run's token limits to get the same verdicts.

    `answers` has all that the run's model said for each row. `is_named` says that the command names a model.
    """

    answers: dict[str, str]
    is_named: bool
    thinks: bool

    def is_ruled_out_by(self, reply: ChatReply, example: Example) -> bool:
        is_cut_unseen = reply.was_cut and not (reply.words or reply.reasoning or "tool_calls" in reply.message)
        if (reply.reasoning or reply.reasoning_tokens or is_cut_unseen) and not self.thinks:
            return True
        opening = (reply.reasoning or reply.words).strip()[:_OPENING_CHARS]
        return self.is_named and reply.was_cut and not (opening and opening in self.answers.get(example.id, ""))


@dataclass(frozen=True)
class _Turn:
    """`text` is the reply as a model would have written it. `calls` is None if the server passed on a broken one."""

    reply: ChatReply
    text: str
    calls: list[Call] | None


class EndpointAnswerer:
    def __init__(self, run: Run, model: str, kept: KeptReplies, own: OwnModel | None) -> None:
        self._run, self._endpoint, self._model, self._kept = run, Endpoint(run), model, kept
        # While this is set, the run's token limits apply.
        self._own = None if run.eval.max_tokens else own
        self._toolbox, self._failure = Toolbox(run.tools), threading.Event()
        self._toolbox.try_out()
        self._cut_off = 0

    def warnings(self) -> Iterator[str]:
        yield from self._endpoint.client.notes
        if self._cut_off:
            yield (
                f"The token limit cut off {self._cut_off} of the answers of {self._model}, and they were judged as "
                "they stood. To allow more tokens, set eval.max_tokens."
            )

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        return [0] * len(rows)

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        completions = self._answer_all(rows, {"temperature": 0})
        self._cut_off += sum(completion.was_cut for completion in completions)
        withheld = sum(isinstance(c.text, Episode) and c.text.outcome.problem == _WITHHELD for c in completions)
        if 2 * withheld > len(rows):
            raise ServiceError(f"{_WITHHELD} for {withheld} of {len(rows)} rows, so there is no verdict.")
        return completions

    def sample(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        return self._answer_all(rows, {name: self._run.trainer.get(name, 1.0) for name in ("temperature", "top_p")})

    def _answer_all(self, rows: Sequence[RenderedExample], sampling: dict[str, Any]) -> list[Completion]:
        # A row comes once for each of its samples.
        seen, jobs = Counter[str](), []
        for row in rows:
            seen[row.example.id] += 1
            jobs.append((row.example, [self._model, row.example.id, sampling, seen[row.example.id]]))

        def answer(job: tuple[Example, list[Any]]) -> Completion:
            if self._failure.is_set():
                return Completion("", False)  # An earlier row's error is about to be raised.
            example, key = job
            try:
                return (
                    self._episode(example, sampling, key)
                    if self._run.tools.use
                    else self._reply(example, sampling, key)
                )
            except BaseException:
                self._failure.set()
                raise

        return in_parallel(answer, jobs, self._run.eval.concurrency)

    def _reply(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Completion:
        turn = self._ask(example, for_server(example), sampling, self._run.max_completion_tokens, key)
        if turn.reply.was_withheld:
            # The scorer leaves an episode with a problem out, as neither right nor wrong.
            return Completion(Episode("", outcome=Outcome(problem=_WITHHELD)), False)
        return Completion(turn.text, turn.reply.was_cut)

    def _episode(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Completion:
        kept = self._kept.get(key)
        episode = Episode.restore(*kept) if kept else self._play(example, sampling, key)
        # A reward may need the instance itself. Such an episode is played again from its kept replies.
        if not (kept or episode.outcome.problem) and episode.outcome.instance is None:
            self._kept.add(key, [str(episode), episode.details()])
        return Completion(episode, episode.ending == "length_limit")

    def _play(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Episode:
        longest, tokens = self._run.max_completion_tokens, 0
        dialogue, started = Dialogue.begin(self._toolbox, self._run, example), time.perf_counter()
        history = for_server(with_observation(example, dialogue.session.observation))
        try:
            while not (dialogue.ending or dialogue.session.problem):
                room = min(longest - tokens, self._run.tools.max_turn_tokens or longest)
                turn = self._ask(replace(example, tools=dialogue.session.tools), history, sampling, room, key)
                if turn.reply.was_withheld:
                    dialogue.session.problem = _WITHHELD
                    break
                tokens += turn.reply.completion_tokens
                is_spent = self._own is not None and tokens >= longest
                was_cut = turn.reply.was_cut or bool(turn.calls and is_spent)
                following = dialogue.respond(turn.text, turn.calls or None, turn.calls is None, was_cut)
                if following and is_spent:
                    dialogue.ending = "length_limit"
                elif following:
                    dialogue.add(following)
                    history += _as_history(turn, following)
        finally:
            dialogue.finish()
        return dialogue.episode(tokens, time.perf_counter() - started)

    def _ask(self, example: Example, messages: list[Any], sampling: dict[str, Any], room: int, key: list[Any]) -> _Turn:
        """`room` is what the run's limits leave for this reply."""
        request = {"model": self._model, "messages": messages, **sampling}
        if example.tools:
            request |= {"tools": as_functions(example.tools), "parallel_tool_calls": True}
        kept = self._kept.get([key, request])
        if kept:
            reply, is_limited = ChatReply(**kept["reply"]), kept["is_limited"]
        else:
            reply, is_limited = self._new_reply(request, example, room)
            self._kept.add([key, request], {"reply": asdict(reply), "is_limited": is_limited})
        if not is_limited:
            self._own = None
        return self._read(reply, example)

    def _new_reply(self, request: dict[str, Any], example: Example, room: int) -> tuple[ChatReply, bool]:
        """The reply, and whether the run's limits still apply after it."""
        own = self._own
        if own:
            try:
                reply = self._endpoint.complete(request | {"max_tokens": room}, example)
            except InputError as error:
                # OpenAI may answer so when reasoning has used up the limit.
                if "max_tokens" not in str(error):
                    raise
            else:
                is_own = not own.is_ruled_out_by(reply, example)
                if is_own or not reply.was_cut:
                    return reply, is_own
        return self._endpoint.complete(request | {"max_tokens": self._run.eval.max_tokens}, example), False

    def _read(self, reply: ChatReply, example: Example) -> _Turn:
        given = [call["function"] for call in reply.message.get("tool_calls", ())]
        made: list[Any] = [
            {"name": function["name"], "arguments": _parsed(function["arguments"])} for function in given
        ]
        calls = as_calls(made) if made else []
        text = reply.words.strip() if made else reply.words
        if calls:
            text = f"{text}\n{write_calls(made, self._run.reward.call_syntax)}".lstrip()
        elif calls is None:
            text = f"{text}\n<tool_call {json.dumps(made, ensure_ascii=False)}".lstrip()
        elif example.tools and self._holds_a_call(reply.words, example):
            text, calls = _AS_TEXT + reply.words, None
        return _Turn(reply, text, calls)

    def _holds_a_call(self, words: str, example: Example) -> bool:
        reply = parse_reply(words, self._run.reward.call_syntax)
        listed = {tool["name"] for tool in example.tools}
        # An episode's answer may itself be JSON with a `name`.
        return "<tool_call" in reply.text or any(call.name in listed or not self._run.tools.use for call in reply.calls)


def _as_history(turn: _Turn, following: Sequence[Any]) -> list[Any]:
    message = turn.reply.message
    if not turn.calls:
        return [{name: value for name, value in message.items() if name != "tool_calls"}, *following]
    # Servers want a result for every call. Those beyond the limit share the last.
    return [message] + [
        {"role": "tool", "tool_call_id": call["id"], "content": following[min(place, len(following) - 1)]["content"]}
        for place, call in enumerate(message["tool_calls"])
    ]


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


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
