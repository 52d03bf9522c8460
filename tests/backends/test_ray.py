"""Jobs on a real Ray cluster of two nodes."""

import json
import logging

import pytest

from grpo_recipes.store import s3
from grpo_recipes.store.sweep import SweepFolder
from tests.support import network, runs
from tests.support.aws import BUCKET, Aws
from tests.support.proxy import Proxy
from tests.support.ray_cluster import ADDRESS, SHARED, RayCluster
from tests.support.runs import ZERO3, assert_same_run, wait_for_line

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.needs("bwrap", "root")]
TWO_NODES = (*ZERO3, "backend.nodes=2", "backend.processes=1")
DETACHED = "backend.wait=false"


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    with network.isolated(tmp_path_factory.mktemp("ray")) as isolated, pytest.MonkeyPatch.context() as patch:
        cluster = RayCluster(isolated)
        cluster.backend = ["backend=ray", f"backend.storage={SHARED}", "backend.gpus=0", "backend.cpus=1"]
        cluster.backend += ["backend.poll_seconds=0.3", isolated.forks]
        for name, value in cluster.environment.items():
            patch.setenv(name, value)
        patch.setattr("grpo_recipes.backends.ray.cluster.PAUSES", (0.01,))
        yield cluster
        assert not [host.output for host in isolated.hosts.values() if "reached for" in host.output]


@pytest.fixture
def bucket(ray, monkeypatch):
    """The session's server lies outside the cluster's network."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    service = Aws(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    service.overrides = [f"backend.storage=s3://{BUCKET}/runs", f"backend.storage_endpoint={service.url}"]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, service.environment[name])
        (ray.shared / name).write_text(service.environment[name])
        service.overrides.append(f"backend.secrets.{name}={SHARED}/{name}")
    yield service
    service.close()
    server.stop()


def test_zero3_on_two_nodes_is_stopped_and_killed_and_ends_as_a_local_run(ray, cli, toy, folder, finished):
    (ray.shared / "secret").write_text("open-sesame\n")
    secret = (f"backend.secrets.TOY_TOKEN={SHARED}/secret", "backend.env.TOY_NEEDS=TOY_TOKEN")
    command = [*toy, *ray.backend, *TWO_NODES, *secret, f"backend.mount={ray.shared}"]
    # A step takes longer than the three seconds that Ray would wait by itself.
    cli(*command, DETACHED, "backend.env.TOY_HELD_IN=2", "backend.env.TOY_LINGERS=4")
    wait_for_line("is held", cli, folder)
    assert "Status: running" in cli("status", folder.path)
    assert "Stopped: interrupted by SIGTERM" in cli("stop", folder.path)
    assert folder.read_state()["checkpoint"] == 2
    assert "backend.storage was" in cli(*command, f"backend.storage={SHARED}/other", status=2)

    output = cli(*command, "backend.env.TOY_DIES_AT=9", f"backend.env.TOY_DIED={SHARED}/died")
    assert "resumes from step 2" in output
    assert "a worker was killed" in folder.read_log()
    cli("fetch", folder.path)
    state = folder.read_state()
    assert (state["resumed_from_step"], state["distributed"], state["processes"]) == (6, "zero3", 2)
    assert_same_run(folder, finished(*ZERO3))
    visible = json.dumps(ray.get("/api/jobs/")) + folder.read_log() + folder.state.read_text()
    assert "open-sesame" not in visible
    assert ray.token not in visible


def test_with_a_bucket_a_lost_node_is_waited_for_and_the_run_goes_on(ray, bucket, cli, toy, folder, finished):
    held = ("backend.env.TOY_HELD_IN=5", f"backend.env.TOY_RELEASE={SHARED}/release")
    cli(*toy, *ray.backend, *TWO_NODES, *bucket.overrides, *held, DETACHED)
    wait_for_line("is held", cli, folder)
    ray.network.hosts["node2"].kill()
    (ray.shared / "release").touch()
    try:
        wait_for_line("waiting: the job needs 2 nodes with 1 CPU, and the cluster has 1", cli, folder)
    finally:
        ray.join("node2")
    assert "a node was lost, so the run starts again" in cli("logs", folder.path, "follow=true")
    cli("fetch", folder.path)
    assert folder.read_state()["resumed_from_step"] == 3
    assert_same_run(folder, finished(*ZERO3))
    stored = s3.names(bucket.s3, f"s3://{BUCKET}/runs/{folder.read_state()['remote_folder']}/checkpoints")
    kept = {name.partition("/")[0] for name in stored if name.startswith("checkpoint-")}
    assert kept == {"checkpoint-9", "checkpoint-12"}
    assert not (ray.shared / folder.read_state()["remote_folder"]).exists()


def test_a_sweep_of_two_points_runs_side_by_side_and_is_compared_from_its_logs(ray, cli, toy, tmp_path):
    sweep = ("-m", "trainer.learning_rate=1e-9,5e-3", "trainer.max_steps=4", "backend.max_parallel=2")
    output = cli(*toy, *ray.backend, *sweep)
    assert "2 finished" in output
    assert output.rindex("Submitted the Ray job") < output.index(": finished")
    points = SweepFolder(tmp_path / "run").runs()
    assert all(folder.result().objective is not None for folder in points)
    assert "learning_rate" in cli("compare", tmp_path / "run")
    assert f"The weights are in {SHARED}/grpo-" in cli("fetch", points[0].path, status=2)


def test_a_trial_that_is_given_a_gpu_fails_once_with_the_workers_reason(ray, cli, toy):
    output = cli("check", "trial=true", *toy, *ray.backend, "backend.gpus=1", "backend.resources.fast_disk=1", status=1)
    assert "The trial failed while finding the devices" in output
    assert "The run was given GPUs" in output


def test_a_job_that_asked_for_no_gpu_sees_none(ray, cli, toy, folder):
    cli(*toy, *ray.backend, "trainer.max_steps=1", "eval.size=0", "reward.terms.job._target_=toy_job.sees_no_gpu")
    assert folder.read_metrics()[0]["rewards/job/mean"] == 1


def test_a_request_that_the_cluster_cannot_meet_is_refused_or_reported(ray, cli, toy, folder):
    command, lack = [*toy, *ray.backend, "backend.gpus=2"], "job needs 1 node with 1 CPU, 2 GPU, and the cluster has 0"
    assert lack in cli(*command, "backend.scale_up_minutes=0", status=2)
    assert not folder.path.exists()
    assert f"Warning: the {lack}" in cli(*command, "backend.scale_up_minutes=0.001", status=1)
    assert lack in folder.result().reason


def test_a_job_whose_reply_was_lost_exists_once_and_is_stopped_while_it_waits(ray, cli, toy, folder, monkeypatch):
    proxy = Proxy(ADDRESS)
    proxy.lose_reply("POST /api/jobs/")
    monkeypatch.setenv("RAY_ADDRESS", "http://127.0.0.1:9")
    cli(*toy, *ray.backend, f"backend.address={proxy.url}", "backend.nodes=3", "batch.prompts_per_step=3", DETACHED)
    assert len(proxy.sent("POST /api/jobs/")) == 2
    proxy.close()
    assert "GRPO_RECIPES_RAY_ADDRESS" in cli("status", folder.path, status=1)
    monkeypatch.setenv("GRPO_RECIPES_RAY_ADDRESS", ADDRESS)
    runs.wait_until(lambda: "(waiting: the job needs 3 nodes" in cli("status", folder.path))
    assert "Stopped: interrupted" in cli("stop", folder.path)


def test_a_mount_that_is_not_the_shared_folder_is_named(ray, cli, toy, folder, tmp_path):
    cli(*toy, *ray.backend, f"backend.mount={tmp_path}", status=1)
    assert f"does not see {SHARED}/" in folder.result().reason


@pytest.mark.parametrize(("token", "said"), [("", "needs its token"), ("not-the-token", "refuses the token")])
def test_a_missing_or_wrong_token_is_named(ray, cli, toy, folder, tmp_path, monkeypatch, token, said):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    assert said in cli(*toy, *ray.backend, status=2)
    assert not folder.path.exists()
