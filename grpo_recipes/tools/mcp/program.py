"""MCP over a program's standard streams. The SDK's own transport would hold a line of any length in memory."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import Process
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCResponse, jsonrpc_message_adapter

from grpo_recipes.clients.size_limit import MAX_REPLY_BYTES
from grpo_recipes.tools.mcp.address import Address

_LOG_BYTES = 12_000
_GRACE_SECONDS = 2
_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class Program:
    """`log` is the end of what it has written to standard error."""

    def __init__(self, address: Address, on_excess: Callable[[], None]) -> None:
        self._address, self._on_excess = address, on_excess
        self.log = b""

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        environment = get_default_environment() | self._address.environment()
        # In a session of its own, so that Ctrl-C lets the step finish, and its children can be ended with it.
        process = await anyio.open_process(self._address.command_here(), env=environment, start_new_session=True)
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        log_has_ended = anyio.Event()
        with received, incoming, outgoing, to_send:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read_log, process, log_has_ended)
                tasks.start_soon(self._read, process, received, log_has_ended)
                tasks.start_soon(_write, process, to_send)
                try:
                    yield incoming, outgoing
                finally:
                    with anyio.CancelScope(shield=True):
                        await _end(process)
                    tasks.cancel_scope.cancel()

    async def _read_log(self, process: Process, has_ended: anyio.Event) -> None:
        assert process.stderr
        with suppress(*_CLOSED):
            async for chunk in process.stderr:
                self.log = (self.log + chunk)[-_LOG_BYTES:]
        has_ended.set()

    async def _read(self, process: Process, received: Any, log_has_ended: anyio.Event) -> None:
        assert process.stdout
        pending = bytearray()
        since_response = 0
        with received, suppress(*_CLOSED):
            async for chunk in process.stdout:
                since_response += len(chunk)
                if since_response > MAX_REPLY_BYTES:
                    self._on_excess()
                    return
                pending += chunk
                if b"\n" not in chunk:
                    continue
                *lines, pending = pending.split(b"\n")
                for message in filter(None, map(_message_in, lines)):
                    if isinstance(message, JSONRPCResponse | JSONRPCError):
                        since_response = len(pending)
                    await received.send(SessionMessage(message))
            # Its last words say why it has ended.
            with anyio.move_on_after(_GRACE_SECONDS):
                await log_has_ended.wait()


def _message_in(line: bytearray) -> Any:
    """None for a line that the program has merely printed."""
    if line.lstrip().startswith(b"{"):
        with suppress(ValueError, RecursionError):
            return jsonrpc_message_adapter.validate_python(json.loads(line.decode(errors="replace")), by_name=False)
    return None


async def _write(process: Process, to_send: Any) -> None:
    assert process.stdin
    with suppress(*_CLOSED):
        async for each in to_send:
            await process.stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _end(process: Process) -> None:
    """As the protocol asks: the input is closed, and then come SIGTERM and SIGKILL."""
    assert process.stdin
    with anyio.move_on_after(_GRACE_SECONDS), suppress(*_CLOSED):
        await process.stdin.aclose()
        await process.wait()
    if process.returncode is None:
        await terminate_posix_process_tree(process, _GRACE_SECONDS)
    with anyio.move_on_after(_GRACE_SECONDS):
        await process.aclose()
