"""Jobs end only when the test says so, which shows how many the sweep keeps going at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs
from tests.support.aws import ON_SAGEMAKER

SWEEP = ("-m", "seed=1,2", "trainer.learning_rate=1e-3,5e-3", "backend.max_parallel=2")


@pytest.fixture
def polled(monkeypatch):
    """A sweep polls its jobs only when it has started all that it has room for."""
    polled = threading.Event()
    poll = Tracker.poll

    def noting_poll(tracker):
        polled.set()
        return poll(tracker)

    monkeypatch.setattr(Tracker, "poll", noting_poll)
    return polled


def assert_two_at_a_time(sweeping, polled, jobs, end):
    for ended in range(4):
        expected = min(ended + 2, 4)
        runs.wait_until(lambda expected=expected: len(jobs()) >= expected or sweeping.done())
        polled.clear()
        runs.wait_until(lambda: polled.is_set() or sweeping.done())
        assert len(jobs()) == expected
        end(ended)
    assert "4 failed" in sweeping.result()


def test_sagemaker_jobs_stay_within_max_parallel(aws, cli, toy, polled):
    def end(job):
        aws.end("Failed", job, FailureReason="No room")

    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(cli, *toy, *ON_SAGEMAKER, *SWEEP, status=1)
        assert_two_at_a_time(sweeping, polled, lambda: aws.jobs, end)
    assert len({job["CheckpointConfig"]["S3Uri"] for job in aws.jobs}) == 4


def test_train_jobs_stay_within_max_parallel(cluster, cli, toy, polled):
    def end(_):
        cluster.end(next(job for job in cluster.list("trainjobs") if "status" not in job), "Failed", "No room")

    with ThreadPoolExecutor() as pool:
        sweeping = pool.submit(cli, *toy, "backend=kubeflow", "backend.poll_seconds=0.05", *SWEEP, status=1)
        assert_two_at_a_time(sweeping, polled, lambda: cluster.list("trainjobs"), end)


def test_a_detached_sweep_counts_its_earlier_jobs_and_stops_as_one(cluster, cli, toy, tmp_path):
    command = [*toy, "backend=kubeflow", "backend.poll_seconds=0.05", "backend.wait=false", *SWEEP]
    assert "2 submitted, 2 waiting" in cli(*command)
    assert "2 submitted, 2 waiting" in cli(*command)
    assert len(cluster.list("trainjobs")) == 2
    assert cli("stop", tmp_path / "run").count("Status: stopped") == 2
    assert all("was stopped" in folder.report.read_text() for folder in SweepFolder(tmp_path / "run").runs())
