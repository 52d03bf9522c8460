"""What a conversation changed in the state of its tools."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from pydantic import JsonValue

from grpo_recipes.chat.calls import comparable
from grpo_recipes.core.conversation import LoggedCall
from grpo_recipes.rewards.tool_call.free_text import free_arguments, says_something

Changes = dict[str, JsonValue]
_ANY_WORDS = object()


def changes_between(before: JsonValue, after: JsonValue) -> Changes:
    """The new value at each JSON pointer. As in `expected_state`, null stands for a key that is gone."""
    old, new = dict(_leaves(before)), dict(_leaves(after))
    return {place: new.get(place) for place in old | new if comparable(old.get(place)) != comparable(new.get(place))}


def are_same_changes(made: Changes, wanted: Changes, writes: Sequence[LoggedCall], free_text: Collection[str]) -> bool:
    """Where the logged `writes` put free text, any words will do."""
    free = _places_of_free_text(wanted, writes, free_text)

    def meaning(changes: Changes) -> dict[str, Hashable]:
        worded = {place: _ANY_WORDS for place in free if says_something(changes.get(place))}
        return {place: comparable(value) for place, value in changes.items()} | worded

    return meaning(made) == meaning(wanted)


def _places_of_free_text(changes: Changes, writes: Sequence[LoggedCall], free_text: Collection[str]) -> set[str]:
    """They follow from the log alone, so that the model's own words cannot widen them."""
    texts = {place: value for place, value in changes.items() if isinstance(value, str)}
    places: set[str] = set()
    for call in writes:
        for key in free_arguments(call["name"], free_text):
            words = call["arguments"].get(key)
            if isinstance(words, str) and words.strip():
                # A tool may store the words as they are, or within a text of its own.
                holding = {place for place, text in texts.items() if words.strip() in text}
                places |= {place for place in holding if texts[place].strip() == words.strip()} or holding
    return places


def _leaves(value: JsonValue, place: str = "") -> Iterator[tuple[str, JsonValue]]:
    if isinstance(value, list):
        value = {str(number): item for number, item in enumerate(value)}
    if not isinstance(value, dict):
        yield place, value
        return
    if place and not value:
        yield place, {}
    for key, item in value.items():
        yield from _leaves(item, f"{place}/{key.replace('~', '~0').replace('/', '~1')}")
