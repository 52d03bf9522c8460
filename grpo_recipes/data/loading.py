"""Starts the dataset mapper that a section of the config names."""

import inspect
from collections.abc import Iterable

from grpo_recipes.config.schema import Dataset
from grpo_recipes.config.targets import bind
from grpo_recipes.core.example import Collection, Item, collect
from grpo_recipes.core.reward_needs import RewardNeeds


def read_items(dataset: Dataset, rewards: RewardNeeds) -> Iterable[Item]:
    mapper = bind(dataset, "dataset")
    asks = dataset.target.startswith(f"{__package__}.") and "rewards" in inspect.signature(mapper).parameters
    return mapper(rewards=rewards) if asks else mapper()


def load_dataset(dataset: Dataset, rewards: RewardNeeds) -> Collection:
    return collect(read_items(dataset, rewards), dataset.target, dataset.max_bad_share)
