"""The one client for OpenAI-compatible servers. It makes one attempt: callers repeat it with a `RetryPolicy`."""

import asyncio
import json
import time
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import httpx2
import openai

from grpo_recipes.clients.adaptations import ADAPTATIONS, STRICT_TOOLS, Adaptation
from grpo_recipes.clients.keys import is_openai, key_in, variable_for
from grpo_recipes.clients.size_limit import limit_size
from grpo_recipes.clients.strict_tools import strict_names
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.system.loops import event_loop
from grpo_recipes.system.retries import BadReply
from grpo_recipes.system.secrets import SHORTEST_SECRET, redact
from grpo_recipes.system.text import visible

# The values of `finish_reason` after which a reply is the model's own. Any other is the server's failure.
_ENDED = ("", "stop", "stop_sequence", "end_turn", "eos", "eos_token", "tool_calls", "tool_use", "function_call")
_CUT = ("length", "max_tokens", "model_length", "repetition")
_WITHHELD = ("content_filter", "safety", "recitation", "sensitive")
_PLAIN_HEADERS = ("host", "content-length")


class HttpError(Exception):
    def __init__(self, response: httpx2.Response, message: str) -> None:
        super().__init__(f"HTTP {response.status_code}: {' '.join(visible(message).split()):.400}")
        self.response, self.message = response, message
        self.status = response.status_code


@dataclass(frozen=True)
class ChatReply:
    """`message` goes back to the server in later turns. It has all fields that came, and the tools' own names."""

    message: dict[str, Any]
    words: str
    reasoning: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    cached_tokens: int = 0
    total_tokens: int = 0
    # Of the attempt that succeeded.
    started: float = 0.0
    seconds: float = 0.0

    @property
    def output_tokens(self) -> int:
        """With the reasoning, which some servers count only in the total."""
        return max(self.completion_tokens, self.total_tokens - self.prompt_tokens)

    @property
    def was_cut(self) -> bool:
        return self.finish_reason in _CUT

    @property
    def was_withheld(self) -> bool:
        """By a filter of the server's, so that nobody knows what the model said."""
        return self.finish_reason in _WITHHELD


class ChatClient:
    """For one model. `overrides` are the person's fields, which win over any other. A null leaves a field out."""

    def __init__(self, url: str, key_variable: str | None, timeout_seconds: float, overrides: dict[str, Any]) -> None:
        self.url, self._timeout_seconds, self._overrides = url, timeout_seconds, overrides
        self._variable = variable_for(url, key_variable)
        self._key = key_in(self._variable)
        self._adaptations: set[Adaptation] = set()
        hooks: Any = {"request": [self._before_request], "response": [self._before_body]}
        http = httpx2.AsyncClient(event_hooks=hooks, follow_redirects=True, limits=httpx2.Limits(max_connections=None))
        self._sdk = openai.AsyncOpenAI(
            base_url=url, api_key=self._key or "none", max_retries=0, timeout=None, http_client=http
        )

    @property
    def notes(self) -> list[str]:
        """What people should know of the changes that the server has insisted on."""
        return [each.note for each in ADAPTATIONS if each in self._adaptations and each.note]

    def key_advice(self, setting: str) -> str:
        if not self._variable:
            return f"It got no key. Put its key into an environment variable, and set {setting} to that name."
        return f"Check the key in {self._variable}." if self._key else f"It got no key: {self._variable} is not set."

    def models(self) -> list[str]:
        answer = self._exchange("/models")
        try:
            return [str(model["id"]) for model in answer["data"]]
        except (LookupError, TypeError):
            raise _unreadable(answer) from None

    def complete(self, request: dict[str, Any]) -> ChatReply:
        """`request` is the body of a chat completion."""
        return self._complete(request, set(self._adaptations))

    def _complete(self, request: dict[str, Any], adaptations: set[Adaptation]) -> ChatReply:
        body = self._body(request, adaptations)
        started, clock = time.time(), time.perf_counter()
        try:
            answer = self._exchange("/chat/completions", body)
        except HttpError as error:
            if error.status not in (400, 422):
                raise
            for adaptation in ADAPTATIONS:
                more = adaptations | {adaptation}
                if adaptation.answers(error.message) and self._body(request, more) != body:
                    return self._complete(request, more)
            raise
        seconds = time.perf_counter() - clock
        # Only changes that have helped are kept.
        self._adaptations |= adaptations
        names = strict_names(request) if STRICT_TOOLS in adaptations else {}
        try:
            reply = _reply_in(answer, {sent: own for own, sent in names.items()})
        except (LookupError, TypeError, AttributeError, ValueError):
            raise _unreadable(answer) from None
        return replace(reply, started=started, seconds=seconds)

    def _body(self, request: dict[str, Any], adaptations: set[Adaptation]) -> dict[str, Any]:
        body = deepcopy({name: value for name, value in request.items() if value is not None})
        for adaptation in ADAPTATIONS:
            if adaptation in adaptations:
                adaptation.change(body)
        return {name: value for name, value in (body | self._overrides).items() if value is not None}

    def _exchange(self, path: str, body: dict[str, Any] | None = None) -> Any:
        running = asyncio.run_coroutine_threadsafe(self._send(path, body), event_loop("chat"))
        try:
            content = running.result()
        except openai.APIStatusError as error:
            raise self._http_error(error) from None
        except openai.APIError as error:
            raise ConnectionError(self._redact(first_line(error.__cause__ or error))) from None
        finally:
            running.cancel()
        try:
            return self._without_key(json.loads(content))
        except (ValueError, RecursionError):
            raise _unreadable(self._redact(content.decode(errors="replace"))) from None

    async def _send(self, path: str, body: dict[str, Any] | None) -> bytes:
        if body is None:
            request = self._sdk.get(path, cast_to=httpx2.Response)
        else:
            # As ASCII, since half of a surrogate pair has no other form.
            request = self._sdk.post(path, content=json.dumps(body).encode(), cast_to=httpx2.Response)
        try:
            # The library's own time-outs are for each read, and a server that drips would never meet them.
            async with asyncio.timeout(self._timeout_seconds):
                return (await request).content
        except TimeoutError:
            raise TimeoutError(f"no whole reply within {self._timeout_seconds:g} s") from None

    async def _before_request(self, request: httpx2.Request) -> None:
        """It also sees each request that a redirect leads to."""
        ours, target = httpx2.URL(self.url), request.url
        if (target.scheme, target.host, target.port) != (ours.scheme, ours.host, ours.port):
            place = self._redact(f"{target.scheme}://{target.netloc.decode()}")
            raise InputError(f"The server at {self.url} redirects to {place}. If you trust that, use its address.")
        if not is_openai(self.url):
            # The library adds what it finds in the environment for OpenAI, such as the organisation.
            request.headers = httpx2.Headers({k: v for k, v in request.headers.items() if k in _PLAIN_HEADERS})
            request.headers.update({"Accept": "application/json", "User-Agent": "grpo-recipes"})
            if self._key:
                request.headers["Authorization"] = f"Bearer {self._key}"
        request.headers["Content-Type"] = "application/json"

    async def _before_body(self, response: httpx2.Response) -> None:
        limit_size(response)

    def _http_error(self, error: openai.APIStatusError) -> HttpError:
        details = error.body if isinstance(error.body, dict) else {}
        message = str(details.get("message") or error.body or error.response.reason_phrase)
        if details.get("param"):
            message += f" (about {details['param']})"
        return HttpError(error.response, self._redact(message))

    def _without_key(self, value: Any) -> Any:
        """The server knows no other secret, and a password such as `postgres` may well be a word in a right answer."""
        if isinstance(value, dict):
            return {name: self._without_key(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._without_key(item) for item in value]
        if isinstance(value, str) and len(self._key) >= SHORTEST_SECRET:
            return value.replace(self._key, f"<{self._variable}>")
        return value

    def _redact(self, text: str) -> str:
        return redact(text, [self._variable] if self._variable else [])


def _unreadable(answer: object) -> BadReply:
    return BadReply(f"the server answered {redact(str(answer))!r:.200}")


def _reply_in(answer: Any, own_names: dict[str, str]) -> ChatReply:
    choice = answer["choices"][0]
    usage = answer.get("usage") or {}
    reason = str(choice.get("finish_reason") or "").lower()
    # Gemini has a reason of its own for a call that the model got wrong.
    if reason not in (*_ENDED, *_CUT, *_WITHHELD) and "malformed" not in reason:
        raise BadReply(f"the reply ended with finish_reason {reason!r:.80}: {choice.get('error', 'no cause')!r:.200}")
    # Servers refuse some of their own nulls and empty lists in a request.
    given = (choice.get("message") or {}) if reason in _WITHHELD else choice["message"]
    message: dict[str, Any] = {"role": "assistant", "content": ""}
    message |= {name: value for name, value in given.items() if value not in (None, [])}
    for number, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        call |= {"id": call.get("id") or f"call{number:05d}", "type": "function"}
        function["name"] = own_names.get(function["name"], function["name"])
        # Some servers send an object in place of its text, or no text for no arguments.
        arguments = function.get("arguments") or "{}"
        function["arguments"] = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    content = message["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    thoughts = [str(part) for part in parts if part["type"] == "thinking"]
    return ChatReply(
        message=message,
        words="".join(part["text"] for part in parts if part["type"] == "text"),
        reasoning=str(message.get("reasoning_content") or message.get("reasoning") or "".join(thoughts)).strip(),
        finish_reason=reason,
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        completion_tokens=int(usage.get("completion_tokens") or 0),
        reasoning_tokens=int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
        cached_tokens=int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        total_tokens=int(usage.get("total_tokens") or 0),
    )
