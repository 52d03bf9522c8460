"""Starts the dataset mapper that a section of the config names."""

import inspect
from collections.abc import Iterable
from typing import TypeGuard

from grpo_recipes.config.schema import Dataset
from grpo_recipes.config.targets import bind
from grpo_recipes.core.example import Collection, Example, Item
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.collecting import collect, example_problem
from grpo_recipes.data.conversations import whole_conversations
from grpo_recipes.data.final_answers import with_marked_answer
from grpo_recipes.data.pseudonyms import pseudonymized
from grpo_recipes.rewards.final_answer import is_text


def read_items(dataset: Dataset, rewards: RewardNeeds) -> Iterable[Item]:
    mapper = bind(dataset, "dataset")
    asks = dataset.target.startswith(f"{__package__}.") and "rewards" in inspect.signature(mapper).parameters
    items = mapper(rewards=rewards) if asks else mapper()
    if dataset.pseudonymize:
        items = pseudonymized(items)
    if rewards.conversations:
        items = whole_conversations(items)
    if not rewards.marked_answers:
        return items
    return (with_marked_answer(item, rewards.episodes) if _has_short_answer(item) else item for item in items)


def _has_short_answer(item: object) -> TypeGuard[Example]:
    """What is wrong with an item of the person's own mapper is reported when it is collected."""
    return isinstance(item, Example) and is_text(item.answer) and not example_problem(item)


def load_dataset(dataset: Dataset, rewards: RewardNeeds) -> Collection:
    return collect(read_items(dataset, rewards), dataset.target, dataset.max_bad_share)
