"""The plan's line on W&B, and what a remote job is told. Nothing here starts a client or sends anything."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from wandb.sdk.lib.urls import DEFAULT_BASE_URL
from wandb.sdk.lib.wbauth import write_netrc_auth

from grpo_recipes.backends.remote.tracking import job_variables
from grpo_recipes.launch.tracking import describe_tracking
from grpo_recipes.worker.wandb_mode import choose_mode
from tests.support import runs
from tests.support.wandb_server import KEY, isolate

OWN_HOST = "https://wandb.example"
SAGEMAKER, SLURM = "backend=sagemaker", "backend=slurm"


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)


def log_in(host=DEFAULT_BASE_URL):
    write_netrc_auth(host=host, api_key=KEY)


def write_settings(folder, **values):
    Path(folder).mkdir()
    Path(folder, "settings").write_text("\n".join(["[default]", *(f"{k} = {v}" for k, v in values.items())]))


def line(*overrides):
    return describe_tracking(runs.compose(*overrides))


def test_without_a_login_it_is_disabled_and_says_why():
    assert line() == f"disabled: there is no login for {DEFAULT_BASE_URL}. Run `wandb login`"


@pytest.mark.parametrize("host", [DEFAULT_BASE_URL, "https://api.wandb.ai"])
def test_a_fresh_login_and_an_old_one_go_online(host):
    log_in(host)
    assert line().startswith(f"online at {DEFAULT_BASE_URL}, project grpo-recipes, figures only")


def test_the_host_and_the_entity_come_from_wandbs_settings():
    log_in(OWN_HOST)
    write_settings("wandb-home", base_url=OWN_HOST, entity="team")
    assert line("wandb.log_text=true").startswith(f"online at {OWN_HOST}, project team/grpo-recipes, with prompts")


def test_a_login_for_another_host_does_not_count(monkeypatch):
    log_in()
    monkeypatch.setenv("WANDB_BASE_URL", OWN_HOST)
    assert line().startswith(f"disabled: there is no login for {OWN_HOST}")


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_settings_file_yields_only_to_the_variable_and_to_our_setting(mode, monkeypatch):
    log_in()
    write_settings("wandb", mode=mode)
    assert line("trainer.report_to=wandb").startswith(mode)
    assert line("wandb.mode=online").startswith("online")
    monkeypatch.setenv("WANDB_MODE", "online")
    assert line().endswith(": WANDB_MODE=online")


@pytest.mark.parametrize("asked", ["wandb.mode=online", "trainer.report_to=wandb"])
def test_online_without_a_login_is_offline_with_a_warning(asked):
    assert "no login" in choose_mode(runs.compose(asked)).warning
    assert line(asked).startswith("offline, figures only: there is no login")


@pytest.mark.parametrize(("name", "value"), [("WANDB_MODE", "ofline"), ("WANDB_BASE_URL", "wandb.example")])
def test_settings_that_wandb_refuses_never_go_online(monkeypatch, name, value):
    log_in()
    monkeypatch.setenv(name, value)
    assert "W&B cannot use its settings" in line()
    assert choose_mode(runs.compose()).mode == "disabled"


def test_a_job_that_the_login_does_not_reach_logs_offline_and_the_line_says_how_to_pass_it():
    log_in()
    assert line(SAGEMAKER).startswith("offline, figures only: the job gets no login")
    assert "backend.secrets.WANDB_API_KEY=SECRET" in line(SAGEMAKER)


def test_a_job_without_any_login_says_how_to_pass_one():
    assert line(SAGEMAKER).startswith("disabled: the job gets no login")
    assert "backend.secrets.WANDB_API_KEY=SECRET" in line(SAGEMAKER)


@pytest.mark.parametrize("passed", ["backend.secrets.WANDB_API_KEY=wandb", "backend.plain_secrets=[WANDB_API_KEY]"])
def test_a_job_that_is_given_a_key_is_online(passed):
    assert line(SAGEMAKER, passed).startswith(f"online at {DEFAULT_BASE_URL}")
    assert line(SAGEMAKER, passed, "backend.env.WANDB_MODE=offline").startswith("offline")


def test_slurm_sees_a_login_in_the_home_folder_and_not_one_in_a_variable(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    assert "backend.secrets.WANDB_API_KEY=FILE" in line(SLURM)
    log_in()
    assert line(SLURM).startswith("online")


@pytest.mark.parametrize("gets_key", [True, False])
@pytest.mark.parametrize("settings", [{}, {"mode": "offline"}, {"mode": "disabled"}])
def test_a_job_on_a_bare_machine_does_what_the_line_says(monkeypatch, tmp_path, gets_key, settings):
    log_in(OWN_HOST)
    write_settings("wandb", base_url=OWN_HOST, entity="team", **settings)
    run = runs.compose(SAGEMAKER, *(["backend.secrets.WANDB_API_KEY=wandb"] if gets_key else []))
    promised, variables = describe_tracking(run), job_variables(run)
    assert variables | {"WANDB_BASE_URL": OWN_HOST, "WANDB_ENTITY": "team"} == variables
    assert KEY not in variables.values()
    os.remove("netrc")
    os.remove("wandb/settings")
    for name, value in (variables | ({"WANDB_API_KEY": KEY} if gets_key else {})).items():
        monkeypatch.setenv(name, value)
    assert promised.startswith(choose_mode(run).mode)


def test_report_to_all_keeps_wandb_from_the_trainer_which_would_send_its_completions():
    from grpo_recipes.training.build import _arguments

    run = runs.compose("trainer.report_to=all")
    reporters = _arguments(run, {}, run.folder.grpo, SimpleNamespace(per_device=1, accumulation=1), 1)["report_to"]
    assert "tensorboard" in reporters
    assert "wandb" not in reporters
