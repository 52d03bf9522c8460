"""An example's answer as calls that can say whether they are met."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from grpo_recipes.chat.calls import Call, as_calls, comparable
from grpo_recipes.core.conversation import LoggedCall
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.core.tool_schema import Schema
from grpo_recipes.rewards.tool_call.allowed import Choices, allows, allows_value
from grpo_recipes.rewards.tool_call.arguments import as_declared, meanings, spelled_by
from grpo_recipes.rewards.tool_call.free_text import free_arguments, in_golds_words

_LEFT_OUT = object()


@dataclass(frozen=True)
class ExpectedCall:
    """With `allowed`, BFCL's rules apply. Without it, a call is right if it means to the tool what `call` means.

    `unquoted` says that the reply's syntax writes the text "5" and the number 5 alike. `free_text` is the setting.
    """

    call: Call
    allowed: Choices | None
    schema: Schema
    unquoted: bool = False
    free_text: Collection[str] = ()

    def is_met_by(self, made: Call) -> bool:
        if made.name != self.call.name:
            return False
        made = self._reworded(made)
        if self.allowed is not None:
            return allows(self.allowed, made.arguments, self.schema.contents)
        return made.identity == self.call.identity or not self._wrong_keys(made)

    def arguments_of(self, made: Call) -> dict[str, bool]:
        """Whether each argument that counts is right. One that may be left out counts only where it is given."""
        reworded = self._reworded(made)
        return self._arguments_of(reworded) | dict.fromkeys(made.arguments.keys() - reworded.arguments.keys(), True)

    def _arguments_of(self, made: Call) -> dict[str, bool]:
        if self.allowed is not None:
            return {
                key: key in made.arguments
                and allows_value(self.allowed, key, made.arguments[key], self.schema.contents)
                for key, values in self.allowed.items()
                if key in made.arguments or (values and "" not in values)
            }
        wrong = self._wrong_keys(made)
        right = {key: True for key in made.arguments if key not in wrong}
        return {key: key in right for key in self.call.arguments if key in right or key in wrong} | right

    def _reworded(self, made: Call) -> Call:
        free = free_arguments(self.call.name, self.free_text)
        if not free:
            return made
        arguments = in_golds_words(made.arguments, self.call.arguments, free)
        return Call(made.name, arguments, {key: comparable(value) for key, value in arguments.items()})

    @cached_property
    def _right(self) -> list[dict[str, Hashable]]:
        """A gold call that breaks its schema may be wrong, or the schema may be, so both readings are right."""
        gold = self.call.arguments
        return [meanings(gold, self.schema), meanings(as_declared(gold, self.schema), self.schema)]

    def _wrong_keys(self, made: Call) -> set[str]:
        arguments = made.arguments
        if self.unquoted:
            arguments = arguments | self._typed_as_gold(arguments)
        given = meanings(arguments, self.schema)
        return {
            key
            for key in set(given).union(*self._right)
            if all(given.get(key, _LEFT_OUT) != right.get(key, _LEFT_OUT) for right in self._right)
        }

    def _typed_as_gold(self, arguments: JsonObject) -> JsonObject:
        """Where the schema does not settle a value's type, as in a union, the gold value's type is the one meant."""
        fields = self.schema.fields(self.call.arguments)
        typed = {}
        for key, value in arguments.items():
            gold = self.call.arguments.get(key, fields[key].default if fields[key].has_default else value)
            if isinstance(value, str) == isinstance(gold, str):
                continue
            if isinstance(value, str):
                typed[key] = spelled_by(value)
            elif comparable(spelled_by(str(gold))) == comparable(value):
                typed[key] = gold
        return typed


def is_calls(answer: object) -> bool:
    return answer == [] or as_calls(answer) is not None


def schema_for(name: str, arguments: JsonObject, tools: Sequence[ToolSchema]) -> Schema:
    """xLAM lists some names twice. The tool that is meant then is the one that has these arguments."""
    schemas = [Schema.of(tool.get("parameters")) for tool in tools if tool.get("name") == name]
    if len(schemas) == 1:
        return schemas[0]
    return max(schemas, key=lambda schema: schema.fields(arguments).fit(arguments), default=Schema.of({}))


def expected_calls(
    example: Example, unquoted: bool = False, free_text: Collection[str] = ()
) -> list[ExpectedCall] | None:
    """None for a row of another task."""
    calls = [] if example.answer == [] else as_calls(example.answer)
    if calls is None:
        return None
    entries = example.answer if isinstance(example.answer, list) else [example.answer]
    return [
        ExpectedCall(
            call, entry.get("allowed"), schema_for(call.name, call.arguments, example.tools), unquoted, free_text
        )
        for call, entry in zip(calls, entries, strict=True)
    ]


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


def is_same_call(
    name: str, arguments: JsonObject, logged: LoggedCall, tools: Sequence[ToolSchema], free_text: Collection[str]
) -> bool:
    """For a call that has run. If its tool took "5" for the integer 5, it did the same."""
    if name != logged["name"]:
        return False
    schema = schema_for(name, logged["arguments"], tools)
    calls = as_calls([logged, {"name": name, "arguments": as_declared(arguments, schema)}])
    if not calls:
        return False
    return ExpectedCall(calls[0], None, schema, free_text=free_text).is_met_by(calls[1])
