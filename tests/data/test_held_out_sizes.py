"""How many rows are held out where the person has not said."""

import pytest

from grpo_recipes import Example, InputError
from grpo_recipes.core.example import Collection
from grpo_recipes.data.families import fingerprints
from grpo_recipes.data.prepare import prepare_data
from grpo_recipes.store import migrate
from tests.support import runs


def rows(count):
    return [Example(str(n), [{"role": "user", "content": f"request {n}"}], [], "yes") for n in range(count)]


def splits(run, examples, seen=()):
    source = examples if isinstance(examples, Collection) else Collection(examples, [])
    data = prepare_data(run, source, None, fingerprints(seen), for_training=True)
    return {name: [row.example for row in members] for name, members in data.splits.items()}


def sizes(found):
    return len(found["test"]), len(found["validation"])


@pytest.mark.parametrize(
    ("overrides", "count", "expected"),
    [
        ([], 6000, (1000, 0)),
        ([], 2000, (400, 0)),
        (["method=sft_grpo"], 6000, (1000, 500)),
        (["method=sft_grpo"], 100, (20, 10)),
        (["method=sft_grpo", "eval.size=1"], 100, (1, 1)),
        (["method=sft_grpo", "eval.size=0"], 100, (0, 0)),
        (["method=sft_grpo", "eval.validation_size=0"], 100, (20, 0)),
        (["method=sft_grpo", "eval.keep_best=true"], 100, (20, 20)),
    ],
)
def test_the_default_sizes(overrides, count, expected):
    assert sizes(splits(runs.compose(*overrides), rows(count))) == expected


def test_validation_rows_that_nobody_asked_for_do_not_get_a_run_refused():
    run = runs.compose("method=sft_grpo", "batch.prompts_per_step=16")
    assert sizes(splits(run, rows(20))) == (4, 0)


def test_a_stored_config_keeps_its_sizes():
    settings = runs.compose("method=sft_grpo").to_settings()
    del settings["eval"]["max_size"], settings["eval"]["keep_best_stage"]
    assert sizes(splits(type(runs.compose()).from_settings(migrate.settings(settings)), rows(6000))) == (256, 0)


def test_a_continued_model_is_tested_on_the_rows_that_it_has_not_seen():
    first = splits(runs.compose("eval.size=256"), rows(6000))
    later = splits(runs.compose("method=sft_grpo"), rows(6000), seen=first["train"])
    assert later["test"] == first["test"]
    assert len(later["validation"]) == 500
    with pytest.raises(InputError, match="trained on cannot be held out"):
        splits(runs.compose("eval.size=300"), rows(6000), seen=first["train"])
    with pytest.raises(InputError, match="trained on cannot be held out"):
        splits(runs.compose(), rows(100), seen=rows(100))


@pytest.mark.parametrize("experiment", ["quickstart", "environment_cpu"])
def test_validation_rows_cost_the_generated_experiments_no_row(experiment):
    run = runs.compose(f"experiment={experiment}")
    examples = run.load_examples()
    now, without = (
        splits(run, examples),
        splits(runs.compose(f"experiment={experiment}", "eval.validation_size=0"), examples),
    )
    assert now["validation"]
    assert (now["test"], now["train"]) == (without["test"], without["train"])
