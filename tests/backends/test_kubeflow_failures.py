"""A failure ends a TrainJob, and a lost pod does not. Nobody follows these jobs while they run."""

import signal

import pytest

from tests.support.job_controller import JobController, run_job

DETACHED = ("backend=kubeflow", "backend.wait=false", "backend.gpus=0", "backend.grace_seconds=0")
# Takes the place of the installation and the workers. A test tells it what to do through files on the PVC.
WORKERS = """
import os, sys, time
from pathlib import Path
rank, pvc = os.environ["PET_NODE_RANK"], Path("/mnt/claim")
print(f"pod {rank} works", flush=True)
while not (pvc / "finish").exists():
    if (pvc / f"fail-{rank}").exists():
        (pvc / f"fail-{rank}").unlink()
        sys.exit(f"pod {rank} breaks")
    if Path(os.environ["GRPO_RECIPES_STOP_FILE"]).exists():
        sys.exit(143)
    time.sleep(0.1)
"""


@pytest.fixture
def two_pods(cluster, cli, toy, request):
    if getattr(request, "param", None) == "stock runtime":
        cluster.forbid_runtimes()
    cli(*toy, *DETACHED, "backend.nodes=2", f"backend.mount={cluster.pvc}")
    (script,) = cluster.pvc.glob("grpo-recipes/*/input-*/code/pod.sh")
    script.write_text(f"exec python3 -c '{WORKERS}'")
    with JobController(cluster, *cluster.list("trainjobs")) as job:
        job.until(lambda: job.output.count("works") == 2)
        yield job


def test_a_failure_ends_the_job_after_one_try_and_its_log_stays(cluster, cli, toy, folder):
    cli(*toy, *DETACHED, "backend.requirements=[absent-package]")
    job = run_job(cluster)
    assert (job.outcome, len(job.containers)) == ("Failed", 1)
    assert "Failed: pod 0 ended with status 1: pip could not install" in cli("status", folder.path, status=1)
    assert "No matching distribution found for absent-package" in folder.read_log()
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in cluster.list("trainjobs")[0]["spec"]["trainer"]["env"]


def test_one_pods_failure_ends_the_others_and_its_log_outlives_the_pods(cluster, cli, folder, two_pods):
    (cluster.pvc / "fail-1").touch()
    two_pods.finish()
    assert len(two_pods.containers) == two_pods.output.count("works") == 2
    assert two_pods.outcome == "Failed"
    assert sorted(pod.container.wait() for pod in two_pods.pods) == [0, 1]
    cluster.server.call("DELETE", f"{cluster.core}/pods?gracePeriodSeconds=0")
    assert "Failed: pod 1 ended with status 1: pod 1 breaks" in cli("status", folder.path, status=1)
    assert "pod 0 works" in folder.read_log()


@pytest.mark.parametrize("two_pods", ["own runtime", "stock runtime"], indirect=True)
def test_a_container_that_was_killed_for_its_memory_is_not_tried_again(cli, folder, two_pods):
    two_pods.pods[1].container.kill()
    two_pods.finish()
    assert two_pods.output.count("works") == 2
    assert "Raise backend.memory" in cli("status", folder.path, status=1)
    assert two_pods.outcome == "Failed"
    assert "pod 0 works" in folder.read_log()
    assert "pod 1 works" in folder.read_log()


def test_without_the_right_to_copy_the_runtime_a_failed_job_fails_and_repeats_no_work(cluster, cli, toy, folder):
    cluster.forbid_runtimes()
    output = cli(*toy, *DETACHED, f"backend.mount={cluster.pvc}")
    assert "Warning: the launch cannot copy the runtime" in output
    (script,) = cluster.pvc.glob("grpo-recipes/*/input-*/code/pod.sh")
    script.write_text("echo works; exit 1")
    job = run_job(cluster)
    assert (job.outcome, job.output.splitlines().count("works")) == ("Failed", 1)
    assert "Failed: pod 0 ended with status 1" in cli("status", folder.path, status=1)


def test_the_job_goes_on_however_it_loses_a_pod(cluster, two_pods):
    # The other pod's workers fail long before Kubernetes notices the loss.
    (cluster.pvc / "fail-0").touch()
    two_pods.pods[1].container.signal(signal.SIGSTOP)
    two_pods.until(lambda: "pod 0 breaks" in two_pods.output)
    two_pods.lose_node(1)
    two_pods.until(lambda: two_pods.output.count("works") == 4)
    # They hang in a collective.
    two_pods.lose_node(0)
    two_pods.until(lambda: two_pods.output.count("works") == 6)
    two_pods.evict(1)
    two_pods.until(lambda: two_pods.output.count("works") == 8)
    (cluster.pvc / "finish").touch()
    two_pods.finish()
    assert two_pods.outcome == "Complete"
    # Kubernetes allows a job six restarts in all, so the pods that remain must not use any.
    assert len(two_pods.containers) == 5
    assert two_pods.output.count("failure") == 1


@pytest.mark.parametrize("fault", ["another folder", "read-only"])
def test_a_pvc_that_the_pod_cannot_use_is_named(cluster, cli, toy, folder, tmp_path, fault):
    (tmp_path / "other").mkdir()
    cli(*toy, *DETACHED, *([f"backend.mount={tmp_path}/other"] if fault == "another folder" else []))
    cluster.pvc.chmod(0o555)
    job = run_job(cluster)
    assert (job.outcome, len(job.containers)) == ("Failed", 1)
    said = "Set backend.mount to its root" if fault == "another folder" else "cannot write to the PVC"
    assert said in cli("status", folder.path, status=1)
