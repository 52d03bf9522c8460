"""An example's answer as calls that can say whether they are met."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from grpo_recipes.core.example import Example
from grpo_recipes.rewards.allowed import Choices, allows, allows_value
from grpo_recipes.rewards.calls import Call, as_calls


@dataclass(frozen=True)
class ExpectedCall:
    """With `allowed`, BFCL's rules apply. Without it, only `call` itself is right."""

    call: Call
    allowed: Choices | None
    schema: JsonValue

    def is_met_by(self, made: Call) -> bool:
        if self.allowed is None:
            return made.identity == self.call.identity
        return made.name == self.call.name and allows(self.allowed, made.arguments, self.schema)

    def takes(self, made: Call, key: str) -> bool:
        if key not in made.arguments:
            return False
        if self.allowed is None:
            return key in self.call.values and made.values[key] == self.call.values[key]
        return allows_value(self.allowed, key, made.arguments[key], self.schema)

    def keys_for(self, made: Call) -> list[str]:
        """The arguments that count: an optional one only where it is given."""
        if self.allowed is None:
            return list(self.call.arguments)
        return [key for key, values in self.allowed.items() if key in made.arguments or (values and "" not in values)]


def is_calls(answer: object) -> bool:
    return answer == [] or as_calls(answer) is not None


def expected_calls(example: Example) -> list[ExpectedCall] | None:
    """None for a row of another task."""
    calls = [] if example.answer == [] else as_calls(example.answer)
    if calls is None:
        return None
    schemas = {tool.get("name"): tool.get("parameters") for tool in example.tools}
    entries = example.answer if isinstance(example.answer, list) else [example.answer]
    return [ExpectedCall(c, entry.get("allowed"), schemas.get(c.name)) for c, entry in zip(calls, entries, strict=True)]


def all_met(expected: Sequence[ExpectedCall], made: Sequence[Call]) -> bool:
    """Whether the calls pair up one to one. Allowed values can overlap, so a first choice may have to be revised."""
    if len(made) != len(expected):
        return False
    partner: dict[int, ExpectedCall] = {}

    def place(wanted: ExpectedCall, tried: set[int]) -> bool:
        fitting = [index for index, call in enumerate(made) if index not in tried and wanted.is_met_by(call)]
        for index in sorted(fitting, key=partner.__contains__):
            if index not in tried:
                tried.add(index)
                if index not in partner or place(partner[index], tried):
                    partner[index] = wanted
                    return True
        return False

    return all(place(wanted, set()) for wanted in expected)
