"""The real client and W&B's own commands, against a server on loopback."""

import json
import socket

import pytest

from grpo_recipes.store.folder import FINGERPRINTS
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs
from tests.support.wandb_server import KEY, WandbServer, isolate, wandb_command

pytestmark = pytest.mark.slow


@pytest.fixture
def service(monkeypatch, tmp_path):
    isolate(monkeypatch, tmp_path)
    server = WandbServer()
    wandb_command("login", "--host", server.url, KEY)
    yield server
    server.close()


def steps_in(run):
    return [(row["step"], row["reward"]) for row in run.history if "reward" in row]


def steps_of(folder):
    return [(line["step"], line["reward"]) for line in folder.read_metrics()]


def test_after_a_login_a_sweep_goes_online_with_figures_only(service, cli, toy, tmp_path, tiny_model):
    texts = "prompt.tools_text='Serve Ada Brook {tools}','Serve Bo Chen {tools}'"
    settings = ["trainer.max_steps=2", "eval.size=4", "trainer.log_completions=true"]
    output = cli("-m", *toy, *settings, texts, "trainer.report_to=wandb")
    assert f"W&B       online at {service.url}, project grpo-recipes, figures only" in output
    folders = SweepFolder(tmp_path / "run").runs()
    assert len(service.runs) == len(folders) == 2
    for folder in folders:
        state = folder.read_state()
        run = service.runs[state["wandb_id"]]
        assert state["warnings"] == []
        assert state["wandb_url"].endswith(f"/me/grpo-recipes/runs/{state['wandb_id']}")
        assert (run.fields["groupName"], run.exit_code) == ("run", 0)
        assert steps_in(run) == steps_of(folder)
        assert run.summary["validation/after/accuracy"] == folder.result().objective
        assert run.config["trainer"]["learning_rate"] == 5e-3
        assert run.config["dataset"]["_target_"] == "toy_task.examples"
        assert not [sample for sample in folder.read_samples() if json.dumps(sample["prompt"])[1:-1] in service.traffic]
    assert len({run.config["prompt"]["tools_text"] for run in service.runs.values()}) == 2
    assert len({run.fields["displayName"] for run in service.runs.values()}) == 2
    for private in ("Brook", str(tmp_path), str(tiny_model), f'"{socket.gethostname()}"', "grpo_recipes.worker"):
        assert private not in service.traffic


def test_a_resumed_run_continues_its_history_and_a_failure_keeps_its_words_here(service, toy, tiny_model):
    settings = [*toy, "eval.size=0", "trainer.max_steps=1"]
    runs.train(*settings, "reward.terms.share._target_=toy_task.broken", status="failed")
    (failed,) = service.runs.values()
    assert (failed.exit_code, failed.summary["status"]) == (1, "failed")
    assert "no such thing" not in service.traffic
    first = runs.train(*settings).read_state()["wandb_id"]
    folder = runs.train(*settings, "trainer.max_steps=3", "wandb.log_model=true")
    run = service.runs[first]
    assert "adapter_model.safetensors" in service.artifact_files
    assert (folder.model / FINGERPRINTS).exists()
    assert FINGERPRINTS not in service.traffic
    assert str(tiny_model) not in service.traffic
    assert steps_in(run) == steps_of(folder)
    assert (run.exit_code, run.summary["status"], run.summary["reason"]) == (0, "finished", "")


def test_after_wandb_offline_nothing_is_sent_and_the_sync_keeps_a_resumed_runs_history(service, toy):
    wandb_command("offline")
    service.bodies.clear()
    runs.train(*toy, "eval.size=0", "trainer.max_steps=1")
    folder = runs.train(*toy, "eval.size=0", "trainer.max_steps=3")
    assert not service.bodies
    wandb_command("sync", *sorted(folder.wandb.glob("offline-run-*")))
    (run,) = service.runs.values()
    assert steps_in(run) == steps_of(folder)
