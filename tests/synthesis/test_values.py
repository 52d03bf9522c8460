import json
import random

import pytest

from grpo_recipes.synthesis.excerpts import excerpt
from grpo_recipes.synthesis.values import is_in, values_of


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (4, "Cancel order 418.", False),
        (418, "Cancel order #418.", True),
        (4, "It weighs 4.5 kg", False),
        (5.0, "Make it 5.", True),
        (1200, "Send $1,200 today", True),
        (17, "Gate A17", False),
        (10**400, f"It is {10**400}", True),
        ("Ann", "Call Anna", False),
        ("Ann", "Drop ann's order", True),
        ("New  York", "to new york!", True),
        ("東京", "東京に送って", True),
        ("Zoë", "for Zoe\u0308", True),
        ("a.b", "axb", False),
    ],
)
def test_a_value_must_stand_whole_in_the_text(value, text, expected):
    assert is_in(value, text) == expected


def test_flags_defaults_and_listed_options_need_not_be_quoted():
    properties = {"unit": {"enum": ["C", "F"]}, "days": {"type": "integer", "default": 1}}
    tool = {"name": "weather", "parameters": {"type": "object", "properties": properties}}
    arguments = {"unit": "C", "days": 1, "hourly": True, "places": [{"city": "Lima", "zip": 15001}]}
    assert values_of({"name": "weather", "arguments": arguments}, [tool]) == ["Lima", 15001]


def test_an_excerpt_has_a_record_of_each_collection():
    state = {
        "orders": {str(number): {"city": "Lima"} for number in range(5)},
        "customers": [{"name": name} for name in "ABC"],
        "settings": {"currency": "EUR", "open": True},
    }
    drawn = [json.loads(excerpt(state, 1, random.Random(seed))) for seed in range(40)]
    assert all([len(part) for part in each.values()] == [1, 1, 2] for each in drawn)
    assert {number for each in drawn for number in each["orders"]} == set("01234")
