"""One session with an MCP server through the official SDK, for callers that are not async."""

import asyncio
import json
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

from grpo_recipes.core.errors import first_line
from grpo_recipes.core.loops import event_loop
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.tools.mcp.address import EPISODE_KEY, Address
from grpo_recipes.tools.time_limit import TimedOut

# The SDK closes a program's input, and then sends SIGTERM and SIGKILL, each after two seconds.
_SECONDS_TO_CLOSE, _SECONDS_TO_RESPOND = 10, 2
_MOST_PAGES, _LOG_BYTES = 10_000, 600
_NOT_THE_TOOLS_FAULT = (401, 403, 408, 429, 502, 503, 504)


class Disconnected(Exception):
    pass


class Rejected(Disconnected):
    """The server is there, and answered the handshake with an error."""


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool
    structured: Any = None


class Connection:
    def __init__(self, address: Address, mode: str, seconds: float) -> None:
        self._address, self._loop, self._lock = address, event_loop("mcp"), threading.Lock()
        self._open_requests, self._is_retired, self.has_session = 0, False, address.is_local
        self._client, self._ended = Future[Client](), Future[Disconnected]()
        self._scope: anyio.CancelScope | None = None
        self._log: IO[str] | None = None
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
            tools, cursor = [], None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
            raise ValueError(f"its list of tools has more than {_MOST_PAGES} pages")

        return self._request(every_page, seconds)

    def call(self, name: str, arguments: JsonObject, episode: str, seconds: float) -> Result:
        meta: Any = {EPISODE_KEY: episode}
        try:
            # At its own time limit the SDK tells the server to cancel. Ours is for a server that no longer reads.
            result = self._request(lambda client: client.call_tool(name, arguments, seconds, meta=meta), seconds + 1)
        except (RequestTimeoutError, TimedOut):
            raise TimedOut(seconds) from None
        except MCPError as error:
            return Result(self._address.redact(str(error)), True)
        structured = json.loads(self._address.redact(json.dumps(result.structured_content)))
        text = self._address.redact("\n".join(map(_text_of, result.content)))
        if not text and structured not in (None, {"result": None}):
            text = json.dumps(structured, ensure_ascii=False)
        return Result(text, bool(result.is_error), structured)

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
            self._loop.call_soon_threadsafe(lambda: self._scope.cancel() if self._scope else None)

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
        ending = Disconnected("the connection was closed")
        with tempfile.TemporaryFile("a+", errors="replace") as self._log, anyio.CancelScope() as self._scope:
            try:
                async with AsyncExitStack() as stack:
                    transport = await stack.enter_async_context(self._transport(self._log))
                    client = Client(transport, mode=mode, cache=None, validate_tool_results=False)
                    self._client.set_result(await stack.enter_async_context(client))
                    await anyio.sleep_forever()
            except Exception as error:
                ending = self._disconnected(error)
            finally:
                # A caller's thread may be reading the log, which is about to be closed.
                with self._lock:
                    self._log = None
        self._ended.set_result(ending)

    @asynccontextmanager
    async def _transport(self, log: Any) -> AsyncIterator[Any]:
        if self._address.is_local:
            program, *arguments = self._address.command_here()
            environment = self._address.environment()
            yield stdio_client(StdioServerParameters(command=program, args=arguments, env=environment), log)
            return
        async with httpx2.AsyncClient(
            headers=self._address.headers(),
            timeout=None,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._inspect]},
        ) as http:
            yield streamable_http_client(str(self._address.url), http_client=http)

    async def _inspect(self, response: httpx2.Response) -> None:
        """The SDK would report a gateway's or a login's failure as it reports a tool's."""
        self.has_session |= "mcp-session-id" in response.headers
        status, is_json = response.status_code, "json" in response.headers.get("content-type", "")
        if response.request.method == "POST" and (status in _NOT_THE_TOOLS_FAULT or (status >= 404 and not is_json)):
            raise ConnectionError(f"HTTP {status} {response.reason_phrase}")

    def _disconnected(self, error: BaseException) -> Disconnected:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = first_line(error)
        if lines := self._address.redact(self._end_of_log())[-_LOG_BYTES:].strip().splitlines():
            text += f"; it last printed: {' | '.join(map(str.strip, lines[-3:]))}"
        is_answer = isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)
        return (Rejected if is_answer else Disconnected)(self._address.redact(text))

    def _end_of_log(self) -> str:
        """More than is shown, so that no secret is cut in two before it is removed."""
        with self._lock:
            if not self._log:
                return ""
            start = max(os.fstat(self._log.fileno()).st_size - 20 * _LOG_BYTES, 0)
            return os.pread(self._log.fileno(), 20 * _LOG_BYTES, start).decode(errors="replace")


def _first_of(one: "Future[Any]", other: "Future[Any]", seconds: float) -> bool:
    return bool(wait([one, other], seconds, FIRST_COMPLETED).done)


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if text is not None else str(getattr(block, "uri", f"[{block.type} left out]"))
