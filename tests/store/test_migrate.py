"""An earlier release's folder is read in today's form, and stays as it was."""

import tarfile
from pathlib import Path

import pytest
import yaml

from grpo_recipes import Run, compose
from grpo_recipes.config.compose import CONF
from grpo_recipes.config.schema import defaults
from grpo_recipes.store import migrate
from grpo_recipes.store.files import read_json, read_lines
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.secrets import flatten

# Each setting's value in the first release, and its default today.
CHANGED = {
    "dataset.split_by": ("first_request", "conversation"),
    "prompt.plain_schemas": (False, True),
    "reward.strict": (False, True),
    "reward.marked_answers": (False, True),
    "reward.credit_wrong_calls": (True, None),
    "batch.draw": ("epochs", "auto"),
    "eval.max_size": (256, 1000),
    "eval.keep_best_stage": (False, True),
    "tools.straggler_seconds": (None, 2),
}


@pytest.fixture
def old(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "release/46a96bc.tar.xz") as archive:
        archive.extractall(tmp_path, [member for member in archive if "runs/lora/" in member.name], filter="data")
    return RunFolder(tmp_path / "runs/lora")


def test_an_old_run_keeps_its_behaviour_and_a_new_one_has_the_schemas_defaults(old):
    stored, today = flatten(Run.from_folder(old).to_settings()), flatten(defaults())
    assert {key: (stored[key], today[key]) for key in CHANGED} == CHANGED
    assert not CHANGED.keys() & flatten(old.written_settings()).keys()


def test_the_primary_config_repeats_no_default():
    primary, in_schema = flatten(yaml.safe_load((CONF / "config.yaml").read_bytes())), flatten(defaults())
    assert [key for key, value in primary.items() if key in in_schema and "${" not in str(value)] == []


def test_todays_settings_need_no_migration():
    settings = compose("eval.dataset=builtin", "reward.strict=false", "dataset.split_by=tool").to_settings()
    assert migrate.settings(settings) == settings


def test_a_stored_test_set_equals_todays():
    run = compose("eval.dataset=builtin")
    stored = run.to_settings()
    stored["eval"]["dataset"]["split_by"] = "first_request"
    assert Run.model_validate(migrate.settings(stored)).eval == run.eval


def test_what_is_filled_in_is_never_written(old):
    state, lines = read_json(old.state), read_lines(old.metrics)
    assert old.read_state()["code"] == {}
    assert [line["wall_time"] for line in old.read_metrics()] == [line["step_time"] for line in lines]
    old.update_state(status="stopped")
    old.grpo.rewind(2)
    assert read_json(old.state) == state | {"status": "stopped"}
    assert read_lines(old.metrics) == lines[:2]


def test_only_figures_without_conversations_are_counted_again(old):
    stored, recounted = old.read_evaluation(), {"conversations": 3, "gain": None}
    assert migrate.evaluation(stored, lambda: recounted) == stored | recounted
    assert migrate.evaluation(stored, lambda: None) == stored
    assert migrate.evaluation(stored | {"conversations": 20}, lambda: recounted)["conversations"] == 20
