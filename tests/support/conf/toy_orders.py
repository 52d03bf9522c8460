"""The tools of the orders server as a Python environment, which marks none of them as read-only."""

from typing import ClassVar


class Orders:
    calls: ClassVar[list[str]] = []

    def reset(self, orders, **row) -> None:
        self.orders = orders

    def find(self, customer: str) -> str:
        """Look up a customer's order."""
        Orders.calls.append("find")
        for number, order in self.orders.items():
            if order["customer"] == customer:
                return f"order {number}: {order['quantity']} {order['item']} to {order['city']}"
        raise ValueError(f"{customer} has no order")

    def cancel(self, order: int) -> str:
        """Cancel an order."""
        Orders.calls.append(f"cancel {order}")
        self.orders[str(order)]["cancelled"] = True
        return "ok"

    def set_city(self, order: int, city: str) -> str:
        """Change where an order goes."""
        Orders.calls.append(f"set_city {order} {city}")
        self.orders[str(order)]["city"] = city
        return "ok"


class SharedOrders(Orders):
    """All its instances have one set of orders, as when a server keeps them in a database."""

    def reset(self, orders, **row) -> None:
        SharedOrders.orders = orders

    @property
    def state(self):
        return {"orders": self.orders}


def cancels_something(completion, example):
    return float(any(order["cancelled"] for order in completion.state["orders"].values()))
