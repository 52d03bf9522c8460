"""An MCP server whose writes outlive it: `ledger_server.py FOLDER [PORT]`. Files in the folder make it fail."""

import gzip
import json
import os
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

FOLDER, READ_ONLY = Path(sys.argv[1]), ToolAnnotations(read_only_hint=True)
LEDGER, MEGABYTE = FOLDER / "ledger", b" " * (1 << 20)
STDOUT = os.fdopen(os.dup(1), "wb")
server = MCPServer("ledger", log_level="CRITICAL")


def is_ordered(fault):
    return (FOLDER / fault).exists()


def die_if_ordered():
    if is_ordered("die"):
        (FOLDER / "die").unlink()
        os._exit(1)


@server.tool()
async def refund(order: int) -> str:
    """Pay an order back."""
    with LEDGER.open("a") as file:
        print(order, file=file)
    die_if_ordered()
    return "ok"


@server.tool()
async def greet() -> str:
    """Begin an episode, and leave the ledger as it is."""
    return "Hello."


@server.tool(annotations=READ_ONLY)
async def refunds():
    """List the refunds. It declares no return type."""
    die_if_ordered()
    return [{"order": int(line)} for line in LEDGER.read_text().split()] if LEDGER.exists() else []


@server.tool(annotations=READ_ONLY)
async def report(megabytes: int) -> str:
    """Get a long text."""
    return "x" * (megabytes << 20)


@server.tool(annotations=READ_ONLY)
async def flood() -> str:
    """Write a line that does not end."""
    for _ in range(64):
        STDOUT.write(MEGABYTE)
    await anyio.sleep(600)


def faulty(app):
    forgotten = set()

    async def answer(send, status, body, *headers):
        headers = [(b"content-type", b"application/json"), *headers]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def serve(scope, receive, send):
        session = dict(scope["headers"]).get(b"mcp-session-id") if scope.get("method") == "POST" else None
        if session and is_ordered("forget"):
            (FOLDER / "forget").unlink()
            forgotten.add(session)
        if session in forgotten:
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            return await answer(send, 400, json.dumps({"jsonrpc": "2.0", "id": None, "error": error}).encode())
        for fault, status in (("garble", 200), ("fail", 500)):
            if session and is_ordered(fault):
                (FOLDER / fault).unlink()
                return await answer(send, status, b'{"error": ')
        if session and is_ordered("bomb"):
            return await answer(send, 200, gzip.compress(MEGABYTE * 64, 1), (b"content-encoding", b"gzip"))
        return await app(scope, receive, send)

    return serve


if sys.argv[2:]:
    import uvicorn

    application = faulty(server.streamable_http_app(stateless_http=is_ordered("stateless")))
    uvicorn.run(application, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
else:
    server.run()
