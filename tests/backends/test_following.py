"""Following, `status`, `logs` and `fetch`, on a SageMaker job whose log the test writes."""

import io
import json
import signal
import tarfile
import threading
import time
from types import SimpleNamespace

import pytest

from grpo_recipes.backends import control
from grpo_recipes.store.events import marker
from tests.support import runs
from tests.support.aws import ON_SAGEMAKER, aws_error
from tests.support.proxy import DROP, json_reply


@pytest.fixture
def event(aws, cli, toy, folder):
    cli(*toy, *ON_SAGEMAKER, "backend.wait=false")
    token = folder.read_state()["job"]["token"]
    return lambda kind, **content: f"{marker(token)}{kind} {json.dumps(content)}"


@pytest.fixture
def steps(event):
    return lambda *numbers: [event("step", step=n, reward=n / 10, full_match_rate=0, step_time=1) for n in numbers]


def in_pages_of_two(request):
    request.body = json.dumps(request.json | {"limit": 2}).encode()
    request.headers["Content-Length"] = str(len(request.body))
    return request.forward()


def test_metrics_come_from_the_log_through_pages_throttling_and_drops(aws, cli, folder, event, steps):
    forged = steps(99)[0].replace(folder.read_state()["job"]["token"], "000000")
    aws.log([event("state", status="running", phase="training"), *steps(1, 2, 3, 4), forged])
    aws.log([event("state", resumed_from_step=2), *steps(3)])
    aws.log(["from the other node"], host="algo-2")
    aws.on("GetLogEvents", in_pages_of_two)
    aws.on("DescribeLogStreams", in_pages_of_two)
    aws.on("GetLogEvents", DROP, times=2)
    aws.on("DescribeTrainingJob", aws_error("ThrottlingException"), times=2)
    status = cli("status", folder.path)
    assert "Status: running (training)" in status
    assert "9.0 s and $0.06 left" in status
    assert [line["step"] for line in folder.read_metrics()] == [1, 2, 3]
    assert cli("logs", folder.path).count("from the other node") == 1


def test_a_job_that_died_shows_its_reason_its_last_lines_and_its_metrics(aws, cli, toy, folder, event, steps):
    aws.log([event("state", status="running"), *steps(1, 2), "Killed"])
    aws.end("Failed", FailureReason="ClientError: Please use an instance type with more memory")
    output = cli("status", folder.path, status=1)
    assert "  Killed" in output
    assert "Failed: ClientError: Please use" in output
    assert "Step 2 of 12" in output
    assert "backend.bucket was" in cli(*toy, *ON_SAGEMAKER, "backend.bucket=other", status=2)


def test_following_outlasts_an_outage_and_exits_as_the_job_did(aws, cli, folder, event):
    def fail(request):
        aws.log(["the last words", event("failure", reason="out of memory")])
        aws.end("Failed")
        aws.on("DescribeTrainingJob", DROP, times=25)
        return aws.describe(request)

    aws.on("DescribeTrainingJob", fail, times=1)
    aws.on("DescribeTrainingJob", aws.describe, times=3)
    aws.on("GetLogEvents", DROP, times=25)
    assert cli("logs", folder.path, "-f", status=1).count("the last words") == 1
    assert folder.read_state()["reason"] == "out of memory"


def test_another_accounts_credentials_do_not_end_the_run(aws, cli, folder, event):
    aws.on("DescribeTrainingJob", aws_error("ValidationException", "Requested resource not found."))
    folder.update_state(job=folder.read_state()["job"] | {"account": "999999999999"})
    assert "AWS_PROFILE" in cli("status", folder.path, status=2)
    assert folder.is_unfinished()


def test_a_time_limit_is_named(aws, cli, folder, event):
    aws.end("Stopped", SecondaryStatus="MaxRuntimeExceeded")
    assert "backend.max_hours ran out" in cli("status", folder.path, status=3)


@pytest.mark.slow
def test_ctrl_c_detaches_and_says_how_to_stop(aws, cli, toy, folder, steps):
    aws.log(steps(1))
    with runs.start_command(*toy, *ON_SAGEMAKER) as follower:
        runs.wait_until(lambda: len(aws.sent("GetLogEvents")) > 8, follower)
        assert "Step 1 of 12" in cli("status", folder.path)
        follower.send_signal(signal.SIGINT)
        output = follower.stdout.read()
    assert follower.returncode == 130
    assert f"grpo-recipes stop {folder.path}" in output
    assert len(aws.jobs) == 1
    assert not aws.sent("StopTrainingJob")


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "link/escaped"])
def test_an_archive_writes_nothing_outside_the_model_folder(aws, cli, folder, event, tmp_path, name):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(folder.path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(f"{folder.path}{name}" if name[0] == "/" else name), io.BytesIO())
    aws.put_output("model.tar.gz", tmp_path / "model.tar.gz")
    aws.log([event("state", status="finished", model_saved=True)])
    aws.end("Completed")
    cli("fetch", folder.path, status=0 if name.startswith("link") else 2)
    assert not (folder.path / "escaped").exists()
    assert not (folder.model / "link").is_symlink()


@pytest.mark.slow
@pytest.mark.parametrize("held", ["PUT /", "CreateTrainingJob"], ids=["upload", "request"])
def test_a_stop_while_the_job_is_submitted_is_a_stop_and_leaves_no_job_running(aws, cli, toy, folder, held):
    released = threading.Event()

    def hold(request):
        released.wait()
        return aws.create(request) if held == "CreateTrainingJob" else request.forward()

    aws.on(held, hold, times=1)
    aws.on("StopTrainingJob", lambda request: aws.end("Stopped") or json_reply({}))
    with runs.start_command(*toy, *ON_SAGEMAKER) as launcher, pytest.MonkeyPatch.context() as patch:
        runs.wait_until(lambda: aws.sent(held), launcher)
        # The request is answered only once `stop` has begun to wait.
        patch.setattr(control, "time", SimpleNamespace(sleep=lambda _: released.set() or time.sleep(0.05)))
        assert "Stopped: interrupted" in cli("stop", folder.path)
        output = launcher.stdout.read()
    assert launcher.returncode == 3
    assert "Traceback" not in output
    assert len(aws.jobs) == len(aws.sent("StopTrainingJob")) == (held == "CreateTrainingJob")
