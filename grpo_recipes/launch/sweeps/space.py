"""Reads a sweep's overrides: which settings vary, and a few points that stand for all of them."""

from collections.abc import Iterator, Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep
from hydra.errors import HydraException


def swept_values(overrides: Sequence[str]) -> dict[str, list[str]]:
    """An interval is represented by its two ends."""
    swept = {}
    for text in overrides:
        try:
            override = OverridesParser.create().parse_override(text)
        except HydraException:
            continue  # Composing will say what is wrong with it.
        value = override.value()
        if isinstance(value, IntervalSweep):
            swept[key_of(text)] = [str(value.start), str(value.end)]
        elif override.is_sweep_override():
            swept[key_of(text)] = list(override.sweep_string_iterator())
    return swept


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+").removeprefix("dataset@")


def first_point(overrides: Sequence[str]) -> list[str]:
    return next(corner_points(overrides))


def corner_points(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The first value of every setting, and then each other value with those."""
    swept = swept_values(overrides)
    first = {key: values[0] for key, values in swept.items()}
    for change in [{}, *({key: value} for key, values in swept.items() for value in values[1:])]:
        point = first | change
        yield [
            f"{text.partition('=')[0]}={point[key_of(text)]}" if key_of(text) in point else text for text in overrides
        ]
