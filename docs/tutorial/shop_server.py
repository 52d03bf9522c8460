"""The tutorial's MCP server: a made-up shop with 900 orders, of which each conversation changes its own copy."""

import random
from collections import defaultdict
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

PRODUCTS = ["kettle", "lamp", "tent", "helmet", "blender", "pillow", "backpack", "toaster", "drill", "jacket"]
CITIES = ["Leeds", "Porto", "Graz", "Lyon", "Turin", "Ghent", "Malmo", "Cork", "Basel", "Bergen", "Krakow", "Seville"]
READ_ONLY = ToolAnnotations(read_only_hint=True)

chance = random.Random(0)
ORDERS = {
    number: {"product": chance.choice(PRODUCTS), "status": chance.choice(["packing", "shipped", "delivered"])}
    for number in range(100, 1000)
}
CUSTOMERS = dict(zip(chance.sample(range(1000, 10000), len(ORDERS)), ORDERS, strict=True))

server = MCPServer("shop", log_level="CRITICAL")
# For each conversation, what has changed in each order.
changes: dict[object, dict[int, dict[str, Any]]] = defaultdict(dict)


def changes_of(context: Context) -> dict[int, dict[str, Any]]:
    return changes[(context.request_context.meta or {}).get("grpo-recipes/episode")]


def read(context: Context, order: int) -> dict[str, Any]:
    if order not in ORDERS:
        raise ToolError(f"there is no order {order}")
    return ORDERS[order] | changes_of(context).get(order, {})


def write(context: Context, order: int, **values: object) -> str:
    read(context, order)
    changes_of(context).setdefault(order, {}).update(values)
    return "done"


@server.tool()
async def reset(context: Context) -> None:
    """Undo all changes."""
    changes_of(context).clear()


@server.tool(annotations=READ_ONLY)
async def state(context: Context) -> dict[str, Any]:
    """Get what has changed."""
    return {str(order): values for order, values in changes_of(context).items()}


@server.tool(annotations=READ_ONLY)
async def find_order(customer: int) -> str:
    """Find a customer's latest order."""
    if customer not in CUSTOMERS:
        raise ToolError(f"there is no customer {customer}")
    return f"order {CUSTOMERS[customer]}"


@server.tool(annotations=READ_ONLY)
async def get_order(order: int, context: Context) -> str:
    """Get an order's product and status."""
    return "{product}, {status}".format(**read(context, order))


@server.tool(annotations=READ_ONLY)
async def check_stock(product: str) -> str:
    """Count a product's stock."""
    if product not in PRODUCTS:
        raise ToolError(f"there is no product {product}")
    return f"{3 * PRODUCTS.index(product) + 2} in stock"


@server.tool()
async def cancel_order(order: int, context: Context) -> str:
    """Cancel an order that is still packing."""
    if read(context, order)["status"] != "packing":
        raise ToolError(f"order {order} is no longer packing")
    return write(context, order, status="cancelled")


@server.tool()
async def refund_order(order: int, context: Context) -> str:
    """Refund a delivered order."""
    return write(context, order, refunded=True)


@server.tool()
async def change_city(order: int, city: str, context: Context) -> str:
    """Send an order to another city."""
    return write(context, order, city=city)


@server.tool()
async def send_invoice(order: int, context: Context) -> str:
    """Send an order's invoice."""
    return write(context, order, invoices=read(context, order).get("invoices", 0) + 1)


@server.tool()
async def open_ticket(order: int, summary: str, context: Context) -> str:
    """Report a faulty product to the staff."""
    return write(context, order, tickets=[*read(context, order).get("tickets", []), summary])


if __name__ == "__main__":
    server.run()
