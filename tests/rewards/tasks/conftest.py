import copy
import functools

import pytest

from grpo_recipes import Run
from tests.support import runs


@functools.cache
def composed(*overrides):
    """Composing takes longer than most of these tests."""
    return runs.compose(*overrides).to_settings()


@pytest.fixture
def task(tmp_path):
    """The scorer and the rows of a task, from rows or from a file."""

    def load(reward, source, *overrides):
        path = runs.write_jsonl(tmp_path / "rows.jsonl", source) if isinstance(source, list) else source
        settings = copy.deepcopy(composed(f"reward={reward}", "dataset=file", "dataset.path=rows.jsonl", *overrides))
        settings["dataset"]["path"] = str(path)
        run = Run.from_settings(settings)
        return run.build_scorer(), run.load_examples()

    return load


@pytest.fixture
def score(task):
    def score(reward, row, completion, *overrides):
        scorer, rows = task(reward, [row], *overrides)
        return scorer.score(completion, rows.examples[0])

    return score
