"""One session with an MCP server through the official SDK, for callers that are not async."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.types import PARSE_ERROR

from grpo_recipes.clients.size_limit import MAX_REPLY_BYTES, ReplyTooLarge, limit_size
from grpo_recipes.core.errors import first_line
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.system.loops import event_loop
from grpo_recipes.system.time_limit import TimedOut
from grpo_recipes.tools.mcp.address import EPISODE_KEY, Address
from grpo_recipes.tools.mcp.program import Program

_SECONDS_TO_CLOSE = 10
_SECONDS_TO_RESPOND = 2
_MOST_PAGES = 10_000
_LOG_CHARS = 600
_NOT_THE_TOOLS_FAULT = (401, 403, 408, 429, *range(500, 600))


class Disconnected(Exception):
    """A call that was under way may or may not have run."""


class SessionLost(Disconnected):
    """The server no longer knows the session, and so has not run the call."""


class Rejected(Disconnected):
    """The server is there, and answered the handshake with an error."""


@dataclass(frozen=True)
class CallResult:
    """`blocks` has the text of each part of the content."""

    blocks: list[str]
    failed: bool
    structured: Any = None

    @property
    def text(self) -> str:
        text = "\n".join(self.blocks)
        if text or self.structured in (None, {"result": None}):
            return text
        return json.dumps(self.structured, ensure_ascii=False)


class Connection:
    def __init__(self, address: Address, mode: str, seconds: float) -> None:
        self.has_session = address.is_local
        self._address = address
        self._loop = event_loop("mcp")
        self._lock = threading.Lock()
        self._open_requests = 0
        self._is_retired = False
        self._client: Future[Client] = Future()
        self._ended: Future[Disconnected] = Future()
        self._scope: anyio.CancelScope | None = None
        self._program = Program(address, self._end_flood)
        # What we have ended the connection for. The SDK tells a waiting call only that it is closed.
        self._fault: Exception | None = None
        self._holding = asyncio.run_coroutine_threadsafe(self._hold(mode), self._loop)
        if not _first_of(self._client, self._ended, seconds):
            self.close()
            raise TimedOut(seconds, "the server's start")
        if not self._client.done():
            raise self._ended.result()

    @property
    def is_usable(self) -> bool:
        return not (self._is_retired or self._ended.done())

    def list_tools(self, seconds: float) -> list[Any]:
        async def every_page(client: Client) -> list[Any]:
            tools = []
            cursor = None
            size = 0
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                size += len(page.model_dump_json(exclude_unset=True))
                if size > MAX_REPLY_BYTES:
                    raise ReplyTooLarge
                cursor = page.next_cursor
                if not cursor:
                    return tools
            raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")

        return self._request(every_page, seconds)

    def call(self, name: str, arguments: JsonObject, episode: str, seconds: float) -> CallResult:
        meta: Any = {EPISODE_KEY: episode}
        try:
            # At its own time limit the SDK tells the server to cancel. Ours is for a server that no longer reads.
            result = self._request(lambda client: client.call_tool(name, arguments, seconds, meta=meta), seconds + 1)
        except (RequestTimeoutError, TimedOut):
            raise TimedOut(seconds) from None
        except MCPError as error:
            if error.code == PARSE_ERROR:  # The reply was garbled on its way.
                raise Disconnected(self._address.redact(first_line(error))) from None
            self._require_session(error, seconds)
            return CallResult([self._address.redact(str(error))], True)
        clean = self._address.redact if result.is_error else self._address.without_keys
        structured = json.loads(clean(json.dumps(result.structured_content)))
        blocks = [clean(_text_of(block)) for block in result.content]
        return CallResult(blocks, bool(result.is_error), structured)

    def _require_session(self, error: MCPError, seconds: float) -> None:
        """Servers word a lost session in many ways, often with HTTP 400. If it is lost, they refuse any request."""
        try:
            self._request(lambda client: client.list_tools(), seconds)
        except (MCPError, TimedOut, Disconnected) as second:
            kind = SessionLost if str(second) == str(error) else Disconnected
            raise kind(self._address.redact(first_line(error))) from None

    def responds(self) -> bool:
        try:
            self._request(lambda client: client.list_tools(), _SECONDS_TO_RESPOND)
        except (Disconnected, TimedOut, MCPError):
            return False
        return True

    def retire(self) -> None:
        """It closes once the requests of other episodes have ended."""
        self._is_retired = True
        if not self._open_requests:
            self._loop.call_soon_threadsafe(self._cancel)

    def _cancel(self) -> None:
        if self._scope:
            self._scope.cancel()

    def _end_flood(self) -> None:
        self._fault = ReplyTooLarge()
        self._cancel()

    def close(self) -> None:
        self.retire()
        wait([self._ended], _SECONDS_TO_CLOSE)

    def _request(self, send: Callable[[Client], Coroutine[Any, Any, Any]], seconds: float) -> Any:
        with self._lock:
            self._open_requests += 1
        job = asyncio.run_coroutine_threadsafe(send(self._client.result()), self._loop)
        try:
            if not _first_of(job, self._ended, seconds):
                raise TimedOut(seconds)
            if not job.done():
                raise self._ended.result()
            return job.result()
        except (ConnectionClosedError, SessionNotFoundError) as error:
            raise self._disconnected(error) from None
        except (MCPError, TimedOut, Disconnected):
            raise
        except Exception as error:  # A tool's own errors arrive as results or as MCPError, so this is not one.
            raise self._disconnected(error) from None
        finally:
            job.cancel()
            with self._lock:
                self._open_requests -= 1
            if self._is_retired:
                self.retire()

    async def _hold(self, mode: str) -> None:
        """The SDK's contexts must be entered and left by one task."""
        cause: Exception = ConnectionError("the connection was closed")
        with anyio.CancelScope() as self._scope:
            try:
                async with AsyncExitStack() as stack:
                    transport = await stack.enter_async_context(self._transport())
                    client = Client(transport, mode=mode, cache=None, validate_tool_results=False)
                    self._client.set_result(await stack.enter_async_context(client))
                    await anyio.sleep_forever()
            except Exception as error:
                cause = error
        self._ended.set_result(self._disconnected(cause))

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        if self._address.is_local:
            yield self._program.transport()
            return
        async with httpx2.AsyncClient(
            headers=self._address.headers(),
            timeout=None,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._inspect]},
        ) as http:
            # The SDK would report an event above its own limit as the tool's error.
            yield streamable_http_client(str(self._address.url), http_client=http, max_sse_event_size=None)

    async def _inspect(self, response: httpx2.Response) -> None:
        """The SDK would report a gateway's or a login's failure as it reports a tool's."""
        self.has_session |= "mcp-session-id" in response.headers
        # A GET stream lasts as long as the session, and no call waits for it. The SDK opens it again.
        limit_size(response, self._end_flood if response.request.method == "POST" else lambda: None)
        status = response.status_code
        is_json = "json" in response.headers.get("content-type", "")
        if response.request.method == "POST" and (status in _NOT_THE_TOOLS_FAULT or (status >= 404 and not is_json)):
            self._fault = ConnectionError(f"HTTP {status} {response.reason_phrase}")
            raise self._fault

    def _disconnected(self, error: BaseException) -> Disconnected:
        error = self._fault or error
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        # The log is redacted before it is shortened, so that no secret is cut in two.
        log = self._address.redact(self._program.log.decode(errors="replace"))
        lines = log[-_LOG_CHARS:].strip().splitlines()
        text = self._address.redact(first_line(error))
        if lines:
            text += f"; it last printed: {' | '.join(map(str.strip, lines[-3:]))}"
        if isinstance(error, SessionNotFoundError):
            return SessionLost(text)
        is_answer = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
        return Rejected(text) if is_answer else Disconnected(text)


def _first_of(one: "Future[Any]", other: "Future[Any]", seconds: float) -> bool:
    return bool(wait([one, other], seconds, FIRST_COMPLETED).done)


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if text is not None else str(getattr(block, "uri", f"[{block.type} left out]"))
