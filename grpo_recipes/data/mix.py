"""`dataset=mix`: several datasets as one. Each row is scored by the rewards that apply to it."""

import dataclasses
from collections.abc import Iterator

from grpo_recipes.config.schema import Dataset
from grpo_recipes.core.errors import InputError, under_key
from grpo_recipes.core.example import Dropped, Item, Note
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.loading import load_dataset
from grpo_recipes.data.splits import split_examples


def load(parts: dict[str, Dataset], rewards: RewardNeeds | None = None) -> Iterator[Item]:
    """A part's `train_size` caps its rows, which sets the proportions."""
    if not parts:
        raise InputError("dataset=mix needs parts. Add, for example, dataset.parts.a=gsm8k dataset.parts.b=builtin.")
    for name, part in parts.items():
        where = f"dataset.parts.{name}"
        if part.demonstrations is not None:
            raise InputError(f"{where}.demonstrations: set dataset.demonstrations, which is spread over the parts.")
        with under_key("dataset", where):
            found = load_dataset(part, rewards or RewardNeeds())
        kept = split_examples(
            found.examples,
            seed=part.split_seed,
            test_size=0,
            validation_size=0,
            train_size=part.train_size,
            fits=bool,
            by="first_request",
        ).train
        chosen = {example.id for example in kept}
        for example in found.examples:
            if example.id in chosen:
                yield dataclasses.replace(example, id=f"{name}/{example.id}")
        yield from (Dropped(f"{name}/{row.id}", row.reason, row.detail) for row in found.dropped)
        yield from (dataclasses.replace(row, id=f"{name}/{row.id}") for row in found.placements.values())
        yield Note(f"{where} gives {len(chosen)} of its {len(found.examples)} rows")
        yield from (Note(f"{name}: {text}") for text in found.notes)
        yield from (Note(f"{name}: {text}", warns=True) for text in found.warnings)
