"""A help desk's tools, as a class with a state and as plain functions without one."""

import itertools

_STAMPS = itertools.count()


class Desk:
    def reset(self, **_):
        self.orders = {str(number): {"status": "open", "refunded": 0} for number in range(100)}
        self.tickets = []

    def look(self, order: int) -> str:
        """Get an order's status."""
        return self.orders[str(order)]["status"]

    def cancel(self, order: int) -> str:
        """Cancel an order."""
        self.orders[str(order)]["status"] = "cancelled"
        return "done"

    def set_status(self, order: int, status: str) -> str:
        """Set an order's status."""
        self.orders[str(order)]["status"] = status
        return "done"

    def refund(self, order: int) -> str:
        """Pay an order back."""
        if order == 13:
            return '{"error": "not refundable"}'
        self.orders[str(order)]["refunded"] += 1
        return "done"

    def ticket(self, order: int, summary: str) -> str:
        """Open a ticket."""
        self.tickets.append({"order": order, "text": f"Customer says: {summary}"})
        return "done"

    def mail(self, order: int) -> str:
        """Send a mail, which the state does not show."""
        return "done"


class StampingDesk(Desk):
    def cancel(self, order: int) -> str:
        """Cancel an order."""
        self.orders[str(order)]["stamp"] = next(_STAMPS)
        return super().cancel(order)


class SharedDesk(Desk):
    _orders = None

    def reset(self, **_):
        super().reset()
        SharedDesk._orders = self.orders = SharedDesk._orders or self.orders


def look(order: int) -> str:
    """Get an order's status."""
    return "open"


def cancel(order: int) -> str:
    """Cancel an order."""
    return "done"


class CustomerDesk(Desk):
    def reset(self, customer="ana.ruiz@mail.test", **_):
        super().reset()
        self.orders["5"]["customer"] = customer
