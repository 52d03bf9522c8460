"""What was uploaded really runs, through the request's own entry point."""

import base64
import importlib.metadata
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from grpo_recipes.store import s3
from grpo_recipes.store.folder import RunFolder
from tests.support import models, runs
from tests.support.aws import ON_SAGEMAKER, Replay
from tests.support.proxy import QuietHandler, serve
from tests.support.runs import ZERO3, assert_same_run
from tests.worker.test_wandb import logged

# SageMaker's ports are fixed, so these run one after another.
pytestmark = [pytest.mark.xdist_group("sagemaker"), pytest.mark.needs("bwrap"), pytest.mark.integration]
ON_CPUS = (*ON_SAGEMAKER, "backend.instance_type=ml.m5.xlarge", "backend.wait=false")


@pytest.mark.forked_jobs
def test_two_zero3_ranks_give_the_result_of_a_local_run(aws, cli, toy, folder, finished, tmp_path):
    aws.client("secretsmanager").create_secret(Name="toy", SecretString=json.dumps({"TOY_TOKEN": "open-sesame"}))
    cli(*toy, *ON_CPUS, *ZERO3, "backend.secrets.TOY_TOKEN=toy", "backend.env.TOY_NEEDS=TOY_TOKEN")
    assert "Status: submitted (Preparing the instances" in cli("status", folder.path)
    replay = Replay(aws, tmp_path / "job")
    replay.finish()

    assert "The model improved" in cli("fetch", folder.path, "weights=false")
    assert not folder.model.exists()
    cli("fetch", folder.path)
    state = folder.read_state()
    assert (state["status"], state["distributed"], state["processes"]) == ("finished", "zero3", 2)
    assert_same_run(folder, finished(*ZERO3))
    runs.assert_plain_libraries_repeat_the_evaluation(folder)
    log = replay.nodes[0].output
    assert "open-sesame" not in log + json.dumps(aws.jobs)
    logged = {
        m["Name"]: re.findall(m["Regex"], log) for m in aws.jobs[0]["AlgorithmSpecification"]["MetricDefinitions"]
    }
    assert [float(value) for value in logged["reward"]] == [line["reward"] for line in folder.read_metrics()]
    assert [name for name, values in logged.items() if len(values) != 12] == [
        "name_match_rate"
    ]  # The toy has no names.


@pytest.mark.forked_jobs
def test_two_nodes_resume_from_the_newest_checkpoint_that_has_every_shard(aws, cli, toy, folder, finished, tmp_path):
    cli(*toy, *ON_CPUS, *ZERO3, "backend.nodes=2", "backend.processes=1", "backend.spot=true")
    replay = Replay(aws, tmp_path / "job", TOY_FROZEN="/opt/ml/frozen")
    runs.wait_until(lambda: replay.nodes[0].has_said("") and (replay.disks["algo-1"] / "frozen").exists())
    replay.kill()
    assert "Step 9 of 12" in cli("status", folder.path)
    uri = aws.jobs[0]["CheckpointConfig"]["S3Uri"]
    shard = next(name for name in s3.names(aws.s3, uri) if re.match(r"checkpoint-6/.*rank_1_.*optim", name))
    assert not (replay.disks["algo-1"] / "checkpoints" / shard).exists()
    bucket, prefix = s3.split_uri(uri)
    aws.s3.delete_object(Bucket=bucket, Key=f"{prefix}/{shard}")

    Replay(aws, tmp_path / "job").finish()
    cli("fetch", folder.path)
    assert folder.read_state()["resumed_from_step"] == 3
    assert any(f"{shard.partition('/')[2]} is missing" in text for text in folder.read_state()["warnings"])
    stored = set(s3.names(aws.s3, uri))
    assert f"set-aside/{shard.replace('rank_1', 'rank_0')}" in stored
    assert {"checkpoint-9/manifest.json", "checkpoint-12/manifest.json"} <= stored
    assert_same_run(folder, finished(*ZERO3))


@pytest.mark.forked_jobs
def test_two_nodes_that_share_no_disk_train_both_stages_in_one_job(aws, cli, toy, folder, tmp_path):
    both = ["method=sft_grpo", "sft.max_steps=3", "trainer.max_steps=1", "eval.size=2", "trainer.beta=0.01"]
    cli(*toy, *ON_CPUS, *both, "backend.nodes=2", "backend.processes=1")
    Replay(aws, tmp_path / "job").finish()
    assert "SFT step 3: loss" in cli("logs", folder.path)
    assert "after SFT" in cli("fetch", folder.path)
    assert len(aws.jobs) == 1
    assert [len(log.read()) for log in folder.step_logs] == [3, 1]
    assert folder.read_metrics()[0]["kl"] == 0
    runs.assert_plain_libraries_repeat_the_evaluation(folder)
    assert (folder.model / "training_fingerprints.txt").read_text()
    kept = folder.read_evaluation().get("best_stage", "grpo")
    other = "grpo" if kept == "sft" else "sft"
    assert "Fetching" in cli("export", folder.path, tmp_path / "exported", f"stage={other}")
    assert "on 2 held-out rows" in (tmp_path / "exported/README.md").read_text()


@pytest.mark.forked_jobs
def test_a_killed_job_resumes_and_a_stopped_one_saves_for_the_next_job(aws, cli, toy, folder, finished, tmp_path):
    cli(*toy, *ON_CPUS)
    replay = Replay(aws, tmp_path / "job", TOY_PAUSE="0.03")
    runs.wait_until(lambda: replay.nodes[0].has_said('"checkpoint": 3'))
    replay.kill()

    replay = Replay(aws, tmp_path / "job", TOY_PAUSE="0.05")
    runs.wait_until(lambda: replay.nodes[0].has_said('"step": '))
    assert '"step": 1,' not in replay.nodes[0].output
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(cli, "stop", folder.path)
        runs.wait_until(lambda: aws.sent("StopTrainingJob"))
        replay.syncs[0].stalled = True
        replay.nodes[0].signal(signal.SIGTERM)
        runs.wait_until(lambda: replay.nodes[0].has_said("checkpoint files to reach S3"))
        replay.syncs[0].stalled = False
        replay.finish("Stopped", exit_status=143)
        assert "Stopped: interrupted by SIGTERM" in stopping.result()
    saved = folder.read_state()["checkpoint"]
    assert 3 < saved == len(folder.read_metrics()) < 12

    assert f"resumes from step {saved}" in cli(*toy, *ON_CPUS)
    Replay(aws, tmp_path / "job").finish()
    cli("fetch", folder.path)
    assert (len(aws.jobs), folder.read_state()["resumed_from_step"]) == (2, saved)
    assert_same_run(folder, finished())
    runs.assert_plain_libraries_repeat_the_evaluation(folder)


@pytest.mark.forked_jobs
def test_a_secret_that_the_job_cannot_read_fails_it_with_the_fix(aws, cli, toy, folder, tmp_path):
    secrets = aws.client("secretsmanager")
    secrets.create_secret(Name="toy", SecretString="open-sesame")
    cli(*toy, *ON_CPUS, "backend.secrets.TOY_TOKEN=toy")
    secrets.delete_secret(SecretId="toy", ForceDeleteWithoutRecovery=True)
    replay = Replay(aws, tmp_path / "job")
    replay.finish("Failed", exit_status=1)
    assert "GetSecretValue" in (replay.disks["algo-1"] / "output/failure").read_text()
    assert "Failed: backend.secrets.TOY_TOKEN: the job cannot read toy" in cli("status", folder.path, status=1)


@pytest.mark.oldest_torch
def test_the_headline_command_trains_on_xlam_with_the_hub_offline(aws, cli, shared_data, tmp_path):
    """With a tiny SmolLM3 on two CPU ranks, in the precision that a GPU would choose, and for two steps."""
    folder = RunFolder(tmp_path / "run")
    small = [f"model.id={models.write_caller(tmp_path / 'model', 'smollm3')}", f"output_dir={folder.path}"]
    small += [f"dataset.path={shared_data}/xlam/first_1200.jsonl", "trainer.max_steps=2", "model.dtype=bfloat16"]
    small += ["check.ignore=[rewards]"]  # The model's few words spell only one call, which is never the right one.
    cli("model=smollm3", "strategy=zero3", *ON_CPUS, "backend.processes=2", *small)
    Replay(aws, tmp_path / "job", HF_HUB_OFFLINE="1").finish()
    cli("fetch", folder.path)

    state = folder.read_state()
    assert (state["status"], state["distributed"], state["processes"]) == ("finished", "zero3", 2)
    assert (state["dtype"], state["versions"]["torch"]) == ("bfloat16", importlib.metadata.version("torch"))
    assert runs.stored_settings(folder)["batch"]["prompts_per_step"] == 32
    assert {0, 1, 2} <= {len(row.example.answer) for row in folder.read_split("train")}
    assert [step["grad_norm"] > 0 for step in folder.read_metrics()] == [True, True]
    assert state["update_kept"]["grpo"]["saved"] > 0.9


@pytest.mark.forked_jobs
def test_a_job_on_a_gpu_instance_fails_rather_than_train_on_the_cpu(aws, cli, toy, folder, tmp_path):
    cli(*toy, *ON_CPUS, "backend.instance_type=ml.g5.xlarge")
    Replay(aws, tmp_path / "job", CUDA_VISIBLE_DEVICES="").finish("Failed", exit_status=1)
    assert "Failed: The run was given GPUs" in cli("status", folder.path, status=1)
    assert not folder.read_metrics()


def test_episodes_train_with_a_plain_secret_the_large_disk_and_our_wandb_run(aws, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://me:open-sesame@db")
    folder = RunFolder(tmp_path / "run")
    settings = [f"model.id={models.write_caller(tmp_path / 'model')}", f"output_dir={folder.path}"]
    settings += ["experiment=toy_episodes", "trainer.max_steps=2", "eval.size=2", "wandb.mode=offline"]
    settings += ["wandb.group=mine", "reward.terms.job._target_=toy_job.is_set_up"]
    cli(*settings, *ON_CPUS, "backend.plain_secrets=[DATABASE_URL]")
    replay = Replay(aws, tmp_path / "job")
    replay.finish()
    cli("fetch", folder.path)
    assert all(step["rewards/job/mean"] == 1 for step in folder.read_metrics())
    assert all(step["tools/look/calls"] for step in folder.read_metrics())
    assert len(folder.read_metrics()) == 2
    assert "open-sesame" not in replay.nodes[0].output
    (log,) = logged(folder)
    assert (log.run.run_id, log.run.run_group) == (folder.read_state()["wandb_id"], "mine")
    assert "current_host" not in log.config


def test_pip_gets_the_password_of_its_index_and_the_log_does_not(aws, cli, toy, folder, tmp_path, monkeypatch):
    logins = []

    class Index(QuietHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.answer(404, b"", {})

    index = serve(Index)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:open-sesame@127.0.0.1:{index.server_port}/simple")
    cli(*toy, *ON_CPUS, "backend.plain_secrets=[PIP_INDEX_URL]", "backend.requirements=[absent-package]")
    replay = Replay(aws, tmp_path / "job", PIP_NO_INDEX="0")
    replay.finish("Failed", exit_status=1)
    index.shutdown()
    assert f"Basic {base64.b64encode(b'me:open-sesame').decode()}" in logins
    assert "open-sesame" not in replay.nodes[0].output
    assert "pip could not install" in cli("status", folder.path, status=1)


@pytest.mark.forked_jobs
def test_a_trial_is_one_followed_job_with_a_place_of_its_own(aws, cli, toy, folder, tmp_path):
    with ThreadPoolExecutor() as pool:
        trial = pool.submit(cli, "check", "trial=true", *toy, *ON_CPUS, "trainer.num_iterations=2", "eval.size=0")
        runs.wait_until(lambda: aws.jobs or trial.done())
        Replay(aws, tmp_path / "job").finish()
        output = trial.result()
    for text in ("a trial of at most 30 min and $0.1", "from the checkpoint of step 4", "The trial passed."):
        assert text in output
    assert "step 4/4  reward" in output
    assert "Step 4 of 4: reward" in cli("status", *tmp_path.glob("run-trial-*"))
    (job,) = aws.jobs
    assert "-trial-" in job["CheckpointConfig"]["S3Uri"]
    assert not folder.path.exists()
