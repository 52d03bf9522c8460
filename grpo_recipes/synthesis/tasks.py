"""The teacher writes a task's calls, one at a time, so that each can use the result of the one before."""

import random
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.core.tool_schema import Schema
from grpo_recipes.synthesis.calls import as_json, call_schema, checked_call, listing, required_of
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.excerpts import excerpt
from grpo_recipes.synthesis.teacher import Asker
from grpo_recipes.synthesis.values import Value, is_in, values_of

_ROLE = "You write realistic test cases for this assistant. Reply with one JSON object and nothing else."
_FORM = 'Reply as {"call": {"name": ..., "arguments": {...}}}.'
_INITIALS = [letter for letter in string.ascii_uppercase if letter not in "QUXYZ"]


@dataclass(frozen=True)
class Step:
    """`result` is empty for the last call of a tool that cannot run."""

    call: FunctionCall
    result: str


@dataclass(frozen=True)
class Plan:
    """A call of the `goal`, after `depth` calls that each look up one of its values with one of the `lookups`."""

    goal: ToolSchema
    depth: int = 0
    lookups: Sequence[ToolSchema] = ()


@dataclass
class TaskWriter:
    asker: Asker
    start: Example
    data: Any
    chance: random.Random
    messages: list[Message] = field(default_factory=list)

    def write(self, plan: Plan, run: Callable[[FunctionCall], str] | None) -> list[Step]:
        """Without a way to `run` calls, the teacher makes the lookups' results up."""
        self.messages = [author_prompt(self.start)]
        lead = ""
        if self.data:
            lead = f"Some of the system's data: {excerpt(self.data, max(plan.depth, 1), self.chance)}\n"
        steps: list[Step] = []
        for number in range(plan.depth):
            call = self._call(lead + _lookup_task(plan, number), plan.lookups)
            result = run(call) if run else self._made_up_result(plan)
            steps.append(Step(call, result))
            lead = f"Result: {result}\n"
        call = self._call(lead + self._goal_task(plan), [plan.goal])
        # Before the call runs, so that a task which is of no use writes nothing.
        _check_dependent([*steps, Step(call, "")], self.start.tools)
        return [*steps, Step(call, run(call) if run else "")]

    def _call(self, task: str, tools: Sequence[ToolSchema]) -> FunctionCall:
        schema = {"anyOf": [call_schema(tool) for tool in tools]}
        return checked_call(self._ask(f"{task} {_FORM}", "call", schema), tools)

    def _made_up_result(self, plan: Plan) -> str:
        task = (
            f"Make up a short, realistic result of that call, with the value that {plan.goal['name']} needs. "
            'Reply as {"result": {...}}.'
        )
        result = self._ask(task, "result", {"type": "object", "additionalProperties": True})
        return result if isinstance(result, str) else as_json(result)

    def _ask(self, task: str, key: str, schema: dict[str, Any]) -> Any:
        self.messages.append({"role": "user", "content": task})
        value = self.asker.for_value(self.messages, key, schema)
        self.messages.append({"role": "assistant", "content": as_json({key: value})})
        return value

    def _goal_task(self, plan: Plan) -> str:
        task = f"Write a call of {plan.goal['name']}"
        if plan.depth > 1:
            task += " that takes one value from the first result and a different argument from the second"
        elif plan.depth:
            task += " that takes a value from this result"
        elif self.data:
            task += " for this data"
        # The first values name what is there already. A hint for those would only make the call fail.
        known = plan.depth or bool(self.data)
        return f"{task}.{self._hint(plan.goal, known)}"

    def _hint(self, goal: ToolSchema, known: int) -> str:
        """Left to itself, a model gives every task the same few names and numbers."""
        fields = Schema.of(goal.get("parameters")).fields({})
        if len(fields.declared) <= known:
            return ""
        hint = (
            " Where it needs a new value, make one up, such as a real name or place that begins with "
            f"{self.chance.choice(_INITIALS)}, or an amount near {self.chance.randint(2, self.chance.choice((9, 99)))}."
        )
        optional = [name for name in fields.declared if name not in required_of(goal)]
        if optional and self.chance.random() < 0.5:
            hint += f" Also set {self.chance.choice(optional)}."
        return hint


def author_prompt(start: Example) -> Message:
    rules = [f"Its instructions: {message['content']}" for message in start.messages if message["role"] == "system"]
    return {"role": "system", "content": "\n\n".join([listing(start.tools), *rules, _ROLE])}


def _lookup_task(plan: Plan, number: int) -> str:
    name = plan.goal["name"]
    if number:
        return f"Write another call that looks up something else, which {name} also needs."
    return (
        f"A user wants {name} done, but does not know a value that it needs. Write the call that looks that value up."
    )


def sources(steps: Sequence[Step], tools: Sequence[ToolSchema]) -> dict[Value, int]:
    """For each value that the user need not know, the place of the first step whose result has it."""
    found: dict[Value, int] = {}
    given: set[Value] = set()
    for place, step in enumerate(steps):
        for value in values_of(step.call, tools):
            showing = [earlier for earlier in range(place) if is_in(value, steps[earlier].result)]
            if showing and value not in given:
                found[value] = showing[0]
            else:
                given.add(value)
    return found


def _check_dependent(steps: Sequence[Step], tools: Sequence[ToolSchema]) -> None:
    if len(set(sources(steps, tools).values())) < len(steps) - 1:
        raise Removed(Check.DEPENDENT, as_json([step.call for step in steps]))
