"""A real MCP server with a total for each session: `toy_server.py FOLDER [PORT]`. Files in the folder make it fail."""

import os
import sys
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ListToolsResult, ToolAnnotations

FOLDER, READ_ONLY = Path(sys.argv[1]), ToolAnnotations(read_only_hint=True)


class Paged(MCPServer):
    async def _handle_list_tools(self, context, parameters):
        tools, start = await self.list_tools(), int((parameters and parameters.cursor) or 0)
        return ListToolsResult(
            tools=tools[start : start + 4], next_cursor=str(start + 4) if tools[start + 4 :] else None
        )


server, totals = Paged("toy", log_level="CRITICAL"), defaultdict(int)


def owner(context):
    session = (context.headers or {}).get("mcp-session-id")
    return context.request_context.meta["grpo-recipes/episode"] if (FOLDER / "by-episode").exists() else session


def fail_once():
    with suppress(FileNotFoundError):
        (FOLDER / "die").unlink()
        os._exit(1)
    with suppress(FileNotFoundError):
        (FOLDER / "freeze").rename(FOLDER / "frozen")
        time.sleep(600)


@server.tool(annotations=READ_ONLY)
async def look() -> str:
    """Look at the answer."""
    fail_once()
    return "yes"


@server.tool()
async def add(amount: int, context: Context) -> int:
    """Add to the total."""
    fail_once()
    if amount < 0:
        raise ToolError("the amount is negative")
    totals[owner(context)] += amount
    return totals[owner(context)]


@server.tool()
async def ticket() -> str:
    """Get a number that is never given twice."""
    return uuid.uuid4().hex


@server.tool(annotations=READ_ONLY)
async def wait() -> str:
    """Take far too long."""
    try:
        await anyio.sleep(600)
    finally:
        (FOLDER / "cancelled").touch()


@server.tool(annotations=READ_ONLY)
async def crash() -> str:
    """End the server."""
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool(annotations=READ_ONLY)
async def whoami() -> str:
    """Tell the process and what it was given."""
    return f"{os.getpid()} {os.environ.get('TOY_PASS')} {os.environ.get('TOY_OTHER')}"


@server.tool()
async def begin(start: int, context: Context) -> str:
    """Set the total."""
    totals[owner(context)] = start
    return f" The total is {start}."


@server.tool(annotations=READ_ONLY)
async def everything(context: Context) -> dict[str, int]:
    """Get the state."""
    return {"total": totals[owner(context)]}


@server.tool(annotations=READ_ONLY)
async def grade(context: Context) -> float:
    """Get the reward."""
    return totals[owner(context)] / 10


def guarded(app):
    async def guard(scope, receive, send):
        status = 502 if (FOLDER / "gateway").exists() else None
        if (token := FOLDER / "token").exists() and scope["type"] == "http":
            status = None if (b"authorization", b"Bearer " + token.read_bytes()) in scope["headers"] else 401
        if not (status and scope["type"] == "http"):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status, "headers": []})
        await send({"type": "http.response.body", "body": b""})

    return guard


if sys.argv[2:]:
    import uvicorn

    uvicorn.run(guarded(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
else:
    server.run()
