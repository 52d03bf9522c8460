"""Jobs on a real Slurm cluster of two nodes."""

import os
import shutil
from pathlib import Path

import pytest

from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.sweep import SweepFolder
from tests.support import models, needs, network, runs
from tests.support.runs import ZERO3, assert_same_run, wait_for_line
from tests.support.slurm import SlurmCluster

pytestmark = [pytest.mark.xdist_group("slurm"), pytest.mark.needs("bwrap", "root", *needs.SLURM)]
TWO_NODES = (*ZERO3, "backend.nodes=2", "backend.processes=1")
DETACHED = "backend.wait=false"
SHORT = ("trainer.max_steps=1", "eval.size=2")
HELD = "backend.env.TOY_HELD_IN=2"
# A fixed limit would be a race with the job's start. This one is set once the run is held, until Slurm warns.
SETS_THE_LIMIT = """
limit() { scontrol update job=$SLURM_JOB_ID TimeLimit=$1; }
if [ -n "$SLURM_RESTART_COUNT" ]; then limit 60; return; fi
(until grep -q "is held" "$grpo_folder/slurm.log"; do sleep 1; done; limit $((SECONDS / 60 + 3))) &
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with network.isolated(tmp_path_factory.mktemp("slurm")) as isolated, pytest.MonkeyPatch.context() as patch:
        cluster = SlurmCluster(isolated, tmp_path_factory.getbasetemp())
        # The nodes have the guard in another place than this process.
        variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1, "PYTHONPATH": "/opt/guard"}
        cluster.backend = ["backend=slurm", "backend.gpus=0", "backend.poll_seconds=0.2", isolated.forks]
        cluster.backend += [f"backend.env.{name}={value}" for name, value in variables.items()]
        patch.setenv("SLURM_CONF", cluster.environment["SLURM_CONF"])
        yield cluster


@pytest.fixture(scope="module", autouse=True)
def short_of_time(slurm, tiny_model, tmp_path_factory):
    """Two jobs whose limits come while the other tests run."""

    def submit(name, *overrides):
        place = (f"model.id={tiny_model}", f"output_dir={tmp_path_factory.mktemp(name)}")
        return runs.train(*place, *models.TOY, *slurm.backend, DETACHED, *overrides, status="submitted")

    (script := tmp_path_factory.mktemp("setup") / "limit.sh").write_text(SETS_THE_LIMIT)
    stuck = submit("stuck", "backend.time=1", "backend.grace_seconds=5", "backend.setup=['sleep 600']")
    return submit("long", *TWO_NODES, HELD, "backend.time=60", f"backend.setup=['source {script}']"), stuck


def test_the_daemons_listen_on_loopback_alone(slurm):
    sockets = [
        line.split()
        for kind in ("tcp", "tcp6")
        for line in Path(f"/proc/thread-self/net/{kind}").read_text().splitlines()
    ]
    listening = {place for _, place, _, state, *_ in sockets if state == "0A" and 6817 <= int(place[-4:], 16) <= 6819}
    assert listening == {f"0100007F:{port:X}" for port in (6817, 6818, 6819)}


def test_zero3_on_two_nodes_is_stopped_and_killed_and_ends_as_a_local_run(
    slurm, cli, toy, finished, tmp_path, monkeypatch
):
    (tmp_path / "secret").write_bytes(b"open-sesame\r\n")
    monkeypatch.setenv("GITHUB_TOKEN", "stays-at-home")
    place = f'output_dir="{tmp_path}/it\'s 100%j `id` $HOME"'
    secret = (f"backend.secrets.TOY_TOKEN={tmp_path}/secret", "backend.env.TOY_NEEDS=TOY_TOKEN")
    command = [*toy, place, *slurm.backend, *TWO_NODES, *secret]
    folder = runs.compose(*command).folder
    setup = """backend.setup=['echo "$SLURM_JOB_NODELIST has ${oc.select:none,$}ODD, and no token: $GITHUB_TOKEN."']"""
    cli(*command, DETACHED, HELD, "backend.env.ODD='a  \"b\" $(id); *'", setup)
    wait_for_line("is held", cli, folder)
    assert "Status: running" in cli("status", folder.path)
    assert 'node[1-2] has a  "b" $(id); *, and no token: .' in folder.read_log()
    assert "Still active: the Slurm job" in cli(*command, DETACHED)
    assert "Stopped: interrupted by SIGTERM" in cli("stop", folder.path)
    assert folder.read_state()["checkpoint"] == 2
    assert slurm.field(folder, "RestartCnt") == "0"

    assert "Failed: a worker was killed" in cli(*command, "backend.env.TOY_DIES_AT=9", status=1)
    assert folder.read_state()["resumed_from_step"] == 2

    assert "The model improved" in cli(*command)
    cli("fetch", folder.path)
    state = folder.read_state()
    assert (state["resumed_from_step"], state["distributed"], state["processes"]) == (6, "zero3", 2)
    assert_same_run(folder, finished(*ZERO3))
    # The task's own source names the value.
    stored = {file: text for file, text in runs.file_contents(folder.path).items() if "toy_task" not in file.name}
    assert not [file for file, text in stored.items() if b"open-sesame" in text or b"stays-at-home" in text]


def test_a_preempted_run_saves_and_requeues_itself(slurm, cli, toy, folder, finished):
    on_the_gpu = ("backend.partition=spot", "backend.sbatch.gres=gpu:1", "backend.sbatch.nodelist=node1")
    cli(*toy, *slurm.backend, *on_the_gpu, HELD, DETACHED)
    wait_for_line("is held", cli, folder)
    urgent = ("--gres=gpu:1", "--nodelist=node1", "--mem=1G", "--output=/dev/null", "--wrap=sleep 600")
    number = slurm.run("sbatch", "--parsable", *urgent)
    try:
        runs.wait_until(lambda: "Status: submitted (pending in Slurm's queue" in cli("status", folder.path), pause=0.3)
    finally:
        slurm.run("scancel", number)
    assert folder.read_state()["checkpoint"] == len(folder.read_metrics()) == 2
    assert "death signal" not in folder.read_log(), "torchrun would kill the workers 30 seconds later"
    assert "Requeueing, because Slurm preempted the job" in cli("logs", folder.path, "follow=true")
    moved = RunFolder(folder.path.rename(folder.path.with_name("moved")))
    cli("fetch", moved.path)
    assert moved.read_state()["resumed_from_step"] == 2
    assert_same_run(moved, finished())


def test_a_sweep_of_two_points_runs_side_by_side_and_is_compared(slurm, cli, toy, tmp_path):
    sweep = ("-m", "trainer.learning_rate=1e-9,5e-3", "trainer.max_steps=4", "backend.max_parallel=2")
    output = cli(*toy, *slurm.backend, *sweep)
    assert "2 finished" in output
    assert output.rindex("Submitted the Slurm job") < output.index(": finished")
    assert all(folder.result().objective is not None for folder in SweepFolder(tmp_path / "run").runs())
    assert "learning_rate" in cli("compare", tmp_path / "run")


def test_a_job_that_asked_for_no_gpu_sees_none(slurm, cli, toy, folder):
    cli(*toy, *slurm.backend, "trainer.max_steps=1", "eval.size=0", "reward.terms.job._target_=toy_job.sees_no_gpu")
    assert folder.read_metrics()[0]["rewards/job/mean"] == 1


def test_the_trial_passes(slurm, cli, toy):
    output = cli("check", "trial=true", *toy, *slurm.backend, "eval.size=2")
    assert "Submitted the Slurm job" in output
    assert "from the checkpoint of step 2" in output


def test_a_pending_job_says_why_and_can_be_stopped(slurm, cli, toy, folder):
    cli(*toy, *slurm.backend, "backend.sbatch.hold=true", DETACHED)
    assert "Status: submitted (pending in Slurm's queue: JobHeldUser)" in cli("status", folder.path)
    assert "Stopped: interrupted: stopped on request" in cli("stop", folder.path)
    assert slurm.field(folder, "State") == "CANCELLED"


def forget(folder):
    """As when Slurm has dropped the job from its memory, a few minutes after its end."""
    folder.update_state(status="submitted", job=folder.read_job() | {"name": "forgotten"})


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["reward.terms.other._target_=toy_task.broken"], "raised KeyError ('no such thing')"),
        (["backend.memory=4M"], "Slurm killed the job, because it ran out of memory"),
        (
            ["backend.gpus=1", "backend.gpu_type=a100", """backend.setup=['[ "$CUDA_VISIBLE_DEVICES" != 0 ]']"""],
            "this line of backend.setup failed with status 1",
        ),
        (["backend.python=/absent/python"], "the nodes cannot run /absent/python"),
    ],
)
def test_a_failure_is_told_by_its_cause_also_after_slurm_has_forgotten_it(slurm, cli, toy, folder, overrides, said):
    cli(*toy, *slurm.backend, *SHORT, *overrides, status=1)
    assert said in folder.result().reason
    assert slurm.field(folder, "RestartCnt") == "0"
    forget(folder)
    assert said in cli("status", folder.path, status=1).rpartition("Failed: ")[2]


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("backend.partition=mian", "Did you mean main?"),
        ("backend.time=2:00:00", "the partition main allows 1:00:00"),
        ("backend.gpus=2", "node configuration is not available"),
        ("backend.sbatch.colour=red", "unrecognized option '--colour=red'"),
        ("backend.secrets.HF_TOKEN=/absent", "backend.secrets.HF_TOKEN: no such file"),
    ],
)
def test_what_the_cluster_cannot_give_is_refused_before_anything_is_written(slurm, cli, toy, folder, override, said):
    assert said in cli(*toy, *slurm.backend, override, DETACHED, status=2)
    assert not folder.path.exists()


def test_a_job_whose_reply_was_lost_is_found_again(slurm, cli, toy, folder, tmp_path, monkeypatch):
    lost = f'{shutil.which("sbatch")} "$@" || exit; [ $1 = --test-only ] || {{ echo Socket timed out >&2; exit 1; }}'
    (tmp_path / "sbatch").write_text(f"#!/bin/sh\n{lost}\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    command = [*toy, *slurm.backend, "backend.sbatch.hold=true", DETACHED]
    assert "Slurm's controller did not answer" in cli(*command, status=1)
    assert "Still active" in cli(*command)
    assert "Stopped" in cli("stop", folder.path)


def test_a_run_outlives_the_time_limit_by_requeueing(slurm, cli, short_of_time, finished):
    folder = short_of_time[0]
    assert "Requeueing, because the job was near its time limit" in cli("logs", folder.path, "follow=true")
    cli("fetch", folder.path)
    assert int(slurm.field(folder, "RestartCnt")) >= 1
    assert folder.read_state()["resumed_from_step"] >= 2
    assert_same_run(folder, finished(*ZERO3))


def test_a_job_that_does_not_save_in_time_is_told_as_a_time_out(slurm, cli, short_of_time):
    folder = short_of_time[1]
    cli("logs", folder.path, "follow=true", status=3)
    assert slurm.field(folder, "State") == "TIMEOUT"
    assert "reached its time limit" in folder.result().reason
    forget(folder)
    cli("logs", folder.path)
    assert "reached its time limit" in folder.result().reason
