"""Prints a generated log of the shop's support agent, one conversation to a line, in OpenAI's chat format.

A script plays both sides, and the calls really run on the shop's server. Like a real agent, it makes mistakes: some of
its calls fail, and sometimes it gives money away, and such a conversation has a rating of 1 or 2 out of 5.
The argument is the number of a week, and each week has other conversations.
"""

import asyncio
import json
import random
import sys

from mcp import Client
from shop_server import CITIES, CUSTOMERS, ORDERS, PRODUCTS, server

CONVERSATIONS = 1000
SYSTEM = "You are a shop's support agent. Check an order's status before you cancel or refund it."
REQUESTS = {
    "track": ["Where is {it}?", "Has {it} shipped yet?", "Any news on {it}?", "What is the status of {it}?"],
    "cancel": ["Cancel {it}.", "I no longer want {it}.", "Please stop {it}.", "I placed {it} by mistake."],
    "refund": ["Refund {it}, please.", "I want my money back for {it}.", "Can I get a refund for {it}?"],
    "move": ["Send {it} to {city} instead.", "I have moved to {city}, so redirect {it}.", "Can {it} go to {city}?"],
    "invoice": ["I need the invoice for {it}.", "Please send me a bill for {it}.", "Can I have a receipt for {it}?"],
    "ticket": ["The item in {it} is {fault}.", "I opened {it} and it is {fault}.", "Sadly {it} came {fault}."],
    "stock": ["Is the {product} in stock?", "Do you still sell the {product}?", "Can I buy a {product} today?"],
}
FAULTS = ["broken", "scratched", "incomplete", "dented", "wet"]
SUMMARIES = ["Item is {fault}", "Customer reports a {fault} item", "Arrived {fault}"]
THANKS = ["Thanks!", "OK, that is all.", "Thank you, bye."]

week = int(sys.argv[1]) if sys.argv[1:] else 1
chance = random.Random(f"shop {week}")


class Conversation:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.messages: list[dict[str, object]] = [{"role": "system", "content": SYSTEM}]
        self.rating = chance.choice([4, 5, 5])

    def say(self, role: str, text: str) -> None:
        self.messages.append({"role": role, "content": text})

    async def call(self, name: str, **arguments: object) -> str:
        call_id = f"call_{len(self.messages)}"
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        result = await self.client.call_tool(name, arguments)
        text = result.content[0].text
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})
        return text

    async def status(self, order: int) -> str:
        if chance.random() < 0.06:
            await self.call("get_order", order=order * 10)
        return (await self.call("get_order", order=order)).split(", ")[1]

    async def play(self) -> None:
        customer, order = chance.choice(list(CUSTOMERS.items()))
        first, second = chance.sample(list(REQUESTS), 2)
        await self.request(first, order, customer=customer if chance.random() < 0.2 else None)
        if chance.random() < 0.4:
            if first == "stock" or chance.random() < 0.5:
                await self.request(second, chance.choice(list(ORDERS)))
            else:
                await self.request(second, order, named="that order")
        elif chance.random() < 0.3:
            self.say("user", chance.choice(THANKS))
            self.say("assistant", "You are welcome.")

    async def request(self, wish: str, order: int, named: str | None = None, customer: int | None = None) -> None:
        """With `customer`, the person does not give the order's number, and the agent has to ask."""
        values = {"city": chance.choice(CITIES), "product": chance.choice(PRODUCTS), "fault": chance.choice(FAULTS)}
        named = "my order" if customer else named or f"order {order}"
        self.say("user", chance.choice(REQUESTS[wish]).format(it=named, **values))
        if customer and wish != "stock":
            self.say("assistant", "What is your customer number?")
            self.say("user", f"It is {customer}.")
            await self.call("find_order", customer=customer)
        self.say("assistant", await self.serve(wish, order, **values))

    async def serve(self, wish: str, order: int, city: str, product: str, fault: str) -> str:
        match wish:
            case "track":
                return f"Order {order} is {await self.status(order)}."
            case "cancel":
                return await self.cancel(order)
            case "refund":
                return await self.refund(order)
            case "move":
                await self.call("change_city", order=order, city=city)
                return f"Order {order} now goes to {city}."
            case "invoice":
                await self.call("send_invoice", order=order)
                return "I have sent the invoice."
            case "ticket":
                await self.call("open_ticket", order=order, summary=chance.choice(SUMMARIES).format(fault=fault))
                return "Sorry about that. I have told our staff."
        if chance.random() < 0.15:
            await self.call("check_stock", product=f"{product}s")
        return f"We have {await self.call('check_stock', product=product)}."

    async def cancel(self, order: int) -> str:
        status = await self.status(order)
        if status != "packing":
            if chance.random() < 0.15:
                await self.call("cancel_order", order=order)
            return f"It is already {status}, so I cannot cancel it."
        await self.call("cancel_order", order=order)
        if chance.random() < 0.3:
            self.rating = chance.choice([1, 2])
            await self.call("refund_order", order=order)
        return f"Order {order} is cancelled."

    async def refund(self, order: int) -> str:
        status = await self.status(order)
        if status != "delivered":
            if chance.random() > 0.4:
                return f"It is {status}, and I can only refund a delivered order."
            self.rating = chance.choice([1, 2])
        await self.call("refund_order", order=order)
        return f"Order {order} is refunded."


async def main() -> None:
    async with Client(server) as client:
        listed = [tool for tool in (await client.list_tools()).tools if tool.name not in ("reset", "state")]
        functions = [{"name": t.name, "description": t.description, "parameters": t.input_schema} for t in listed]
        tools = [{"type": "function", "function": function} for function in functions]
        for _ in range(CONVERSATIONS):
            await client.call_tool("reset", {})
            conversation = Conversation(client)
            await conversation.play()
            print(json.dumps({"messages": conversation.messages, "tools": tools, "rating": conversation.rating}))


if __name__ == "__main__":
    asyncio.run(main())
