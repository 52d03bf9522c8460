"""Runs that start in the same second get a folder each."""

import random
import re

import pytest

from grpo_recipes import compose
from grpo_recipes.store.folder import Result


def test_runs_and_sweeps_without_a_folder_get_one_each():
    """What follows the time must differ by itself, whatever the seed."""
    paths = []
    for _ in range(3):
        random.seed(0)
        paths.append(compose().output_dir)
    ends = {re.fullmatch(r"runs/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d(.*)", path)[1] for path in paths}
    assert len(ends) == 3


def test_a_setting_that_refers_to_the_folder_means_the_same_one():
    run = compose("wandb.name=${output_dir}")
    assert run.wandb.name == run.output_dir


@pytest.mark.slow
def test_evaluations_of_one_run_get_a_folder_each(finished, cli, monkeypatch):
    path, folders = finished().path, []

    def launch(run, *_):
        folders.append(run.folder.path)
        return Result("dry_run", None, run.folder.path, None)

    monkeypatch.setattr("grpo_recipes.launch.execute.launch", launch)
    for _ in range(3):
        cli("eval", path)
    assert {folder.parent for folder in folders} == {path / "evals"}
    assert len({folder.name[len("2026-01-01_00-00-00") :] for folder in folders}) == 3
