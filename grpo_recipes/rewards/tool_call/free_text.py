"""`reward.free_text`: the arguments that may be worded freely, each named as TOOL.ARGUMENT."""

from collections.abc import Collection

from pydantic import JsonValue

from grpo_recipes.core.messages import JsonObject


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
