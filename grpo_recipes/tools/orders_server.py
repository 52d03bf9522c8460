"""The MCP server of `experiment=environment_cpu`: a shop's orders, with a set of its own for each episode."""

from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from grpo_recipes.data.orders import describe_order
from grpo_recipes.tools.mcp.address import EPISODE_KEY

_KEPT_EPISODES = 10_000
_READ_ONLY = ToolAnnotations(read_only_hint=True)

server = MCPServer("orders", log_level="WARNING")
_shops: dict[object, dict[str, Any]] = {}


def _episode(context: Context) -> object:
    return (context.request_context.meta or {}).get(EPISODE_KEY)


def _change(context: Context, order: int, **changes: object) -> str:
    found = _shops[_episode(context)].get(str(order))
    if found is None:
        raise ToolError(f"there is no order {order}")
    found.update(changes)
    return "ok"


@server.tool()
async def reset(orders: dict[str, Any], context: Context) -> None:
    """Begin an episode with these orders."""
    _shops[_episode(context)] = orders
    if len(_shops) > _KEPT_EPISODES:
        del _shops[next(iter(_shops))]


@server.tool(annotations=_READ_ONLY)
async def state(context: Context) -> dict[str, Any]:
    """Get all orders."""
    return _shops[_episode(context)]


@server.tool(annotations=_READ_ONLY)
async def find(customer: str, context: Context) -> str:
    """Look up a customer's order."""
    for number, order in _shops[_episode(context)].items():
        if order["customer"].casefold() == customer.strip().casefold():
            return describe_order(number, order)
    raise ToolError(f"{customer} has no order")


@server.tool()
async def cancel(order: int, context: Context) -> str:
    """Cancel an order."""
    return _change(context, order, cancelled=True)


@server.tool()
async def set_city(order: int, city: str, context: Context) -> str:
    """Change where an order goes."""
    return _change(context, order, city=city)


@server.tool()
async def set_quantity(order: int, quantity: int, context: Context) -> str:
    """Change how many pieces an order has."""
    return _change(context, order, quantity=quantity)


if __name__ == "__main__":
    server.run()
