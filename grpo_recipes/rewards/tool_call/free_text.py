"""`reward.free_text`: the arguments that may be worded freely, each named as TOOL.ARGUMENT."""

from collections.abc import Collection, Iterator, Sequence

from pydantic import JsonValue

from grpo_recipes.chat.calls import as_calls
from grpo_recipes.core.errors import suggestion
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.core.tool_schema import Schema
from grpo_recipes.system.text import visible


def free_arguments(tool: str, free_text: Collection[str]) -> set[str]:
    """A tool's own name may hold dots."""
    parts = (name.rpartition(".") for name in free_text)
    return {argument for owner, _, argument in parts if owner == tool}


def says_something(value: JsonValue) -> bool:
    """Text that is not blank, or a list of such texts."""
    if isinstance(value, list):
        return bool(value) and all(map(says_something, value))
    return isinstance(value, str) and bool(value.strip())


def in_golds_words(arguments: JsonObject, gold: JsonObject, free: Collection[str]) -> JsonObject:
    """Any words stand for the gold ones. A blank does not, or the model would learn to write nothing."""
    reworded = dict(arguments)
    for key in free:
        given, wanted = arguments.get(key), gold.get(key)
        if says_something(wanted):
            is_accepted = says_something(given) and type(given) is type(wanted)
        else:
            is_accepted = not wanted and (not given or says_something(given))
        if is_accepted and key in gold:
            reworded[key] = wanted
        elif is_accepted:
            reworded.pop(key, None)
    return reworded


def unknown_arguments(free_text: Collection[str], examples: Sequence[Example]) -> Iterator[str]:
    """A sentence for each name that no row's tools or gold calls have."""
    known: set[str] = set()
    for example in examples if free_text else ():
        for tool in example.tools:
            declared = Schema.of(tool.get("parameters")).fields({}).declared
            known.update(f"{tool['name']}.{key}" for key in declared)
        known.update(f"{call.name}.{key}" for call in as_calls(example.answer) or () for key in call.arguments)
        if known.issuperset(free_text):
            return
    for name in free_text:
        if name not in known:
            yield visible(f"reward.free_text: no tool has the argument {name}. {suggestion(name, known)}")
