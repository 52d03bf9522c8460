"""The real client logs offline, and its files are read back."""

import json

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs
from tests.support.proxy import QuietHandler, serve

SHORT = ("trainer.max_steps=2", "eval.size=4")
BLOCK, FILE_HEADER, RECORD_HEADER = 32768, 7, 7


@pytest.fixture(autouse=True)
def no_login(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    # Whatever goes wrong, the client has nowhere else to go.
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))


def records(file):
    """The file is a LevelDB log: fragments with a length and a kind, in blocks."""
    data, position, pending = file.read_bytes(), FILE_HEADER, b""
    while position + RECORD_HEADER <= len(data):
        if (left := BLOCK - position % BLOCK) < RECORD_HEADER:
            position += left
            continue
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        pending += data[position + RECORD_HEADER : (position := position + RECORD_HEADER + length)]
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


class Logged:
    def __init__(self, file):
        found = {}
        for record in records(file):
            found.setdefault(kind := record.WhichOneof("record_type"), []).append(getattr(record, kind))
        self.run, self.exit_code = found["run"][0], found["exit"][-1].exit_code
        self.config = values(self.run.config.update)
        self.history = [values(row.item) for row in found.get("history", ())]
        self.summary = values(item for summary in found["summary"] for item in summary.update)
        self.artifacts = found.get("artifact", [])


def logged(folder):
    return [Logged(file) for file in sorted(folder.wandb.glob("offline-run-*/*.wandb"))]


@pytest.mark.slow
def test_a_sweeps_points_are_separate_runs_of_one_group(cli, toy, tmp_path):
    settings = ["wandb.mode=offline", "wandb.project=toys", "wandb.tags=[a,b]", "wandb.log_model=true"]
    settings += ["wandb.log_text=true"]
    cli("-m", *toy, *SHORT, *settings, "backend.processes=1,2")
    ids = set()
    for processes, folder in enumerate(SweepFolder(tmp_path / "run").runs(), start=1):
        (log,) = logged(folder)
        ids.add(log.run.run_id)
        assert (log.run.project, list(log.run.tags), log.exit_code) == ("toys", ["a", "b"], 0)
        assert (log.run.run_group, log.run.display_name) == ("run", f"processes-{processes}")
        assert (log.config["reward_choice"], log.config["backend"]["processes"]) == ("toy", processes)
        steps = [(row["step"], row["reward"]) for row in log.history if "reward" in row]
        assert steps == [(line["step"], line["reward"]) for line in folder.read_metrics()]
        evaluation = folder.read_evaluation()
        assert [log.summary[f"test/gain/{k}"] for k in ("low", "high")] == [
            evaluation["gain"][k] for k in ("low", "high")
        ]
        assert log.summary["validation/after/accuracy"] == folder.result().objective
        table = json.loads(next(folder.wandb.glob("offline-run-*/files/media/table/completions*")).read_text())
        assert len(table["data"]) == 8
        assert "after_correct" in table["columns"]
        (model,) = [artifact for artifact in log.artifacts if artifact.type == "model"]
        assert "adapter_model.safetensors" in [entry.path for entry in model.manifest.contents]
    assert len(ids) == 2


@pytest.mark.slow
def test_a_failed_run_shows_as_failed_and_a_resumed_one_continues(toy):
    settings = [*toy, "eval.size=0", "wandb.mode=offline", "trainer.report_to=wandb", "wandb.log_text=true"]
    runs.train(*settings, "trainer.max_steps=1", "reward.terms.share._target_=toy_task.broken", status="failed")
    runs.train(*settings, "trainer.max_steps=1")
    failed, first, second = logged(runs.train(*settings, "trainer.max_steps=3"))
    assert (failed.exit_code, failed.summary["status"]) == (1, "failed")
    assert "KeyError" in failed.summary["reason"]
    assert first.run.run_id == second.run.run_id
    assert second.exit_code == 0
    assert [[row["step"] for row in log.history] for log in (first, second)] == [[1], [2, 3]]


@pytest.mark.slow
def test_a_key_that_is_refused_leaves_an_offline_run_and_a_warning(toy, monkeypatch):
    class Refuses(QuietHandler):
        def do_POST(self):
            self.answer(401, b"{}", {})

    monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{serve(Refuses).server_port}")
    monkeypatch.setenv("WANDB_API_KEY", key := "0123456789" * 4)
    monkeypatch.setenv("WANDB_SERVICE", "that of the launcher")
    folder = runs.train(*toy, *SHORT, "wandb.mode=online")
    assert "it logs offline instead" in folder.read_state()["warnings"][0]
    assert logged(folder)[0].summary["status"] == "finished"
    assert not [file for file, content in runs.file_contents(folder.path).items() if key.encode() in content]


@pytest.mark.slow
def test_another_reporter_still_works(toy):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = runs.train(*toy, *SHORT, "trainer.report_to=[tensorboard,wandb]", "wandb.mode=offline")
    events = EventAccumulator(str(next(folder.path.rglob("events.out.*")))).Reload()
    assert [event.step for event in events.Scalars("train/reward")] == [1, 2]
    assert len(logged(folder)) == 1
