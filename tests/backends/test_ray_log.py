"""Ray sends a job's log only whole."""

from types import SimpleNamespace

from ray.job_submission import JobStatus

from grpo_recipes.backends.ray import job as ray_job


class Client:
    status, log, sent = JobStatus.RUNNING, "", 0

    def get_job_info(self, name):
        return SimpleNamespace(status=self.status)

    def get_job_logs(self, name):
        self.sent += len(self.log)
        return self.log


def test_following_a_long_log_takes_bounded_traffic_and_loses_no_line(monkeypatch):
    clock, client = SimpleNamespace(now=0), Client()
    monkeypatch.setattr(ray_job, "time", SimpleNamespace(monotonic=lambda: clock.now), raising=False)
    monkeypatch.setattr(ray_job.cluster, "connect", lambda address: client)
    job = ray_job.RayJob({"name": "job", "storage": "/shared", "place": "", "address": ""})
    written, read = [f"{number} {'x' * 50_000}" for number in range(200)], []
    for line in written:
        clock.now += 5
        client.log += f"{line}\n"
        client.status = JobStatus.SUCCEEDED if line is written[-1] else JobStatus.RUNNING
        job.state()
        read += job.new_lines()
    assert read == written
    assert client.sent / clock.now < 250_000
