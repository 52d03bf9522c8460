"""`status`, `logs`, `stop` and `fetch`: the same four for every backend, from the run folder alone."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from grpo_recipes.backends.base import backend_of
from grpo_recipes.backends.job import SUBMITTING
from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.core.errors import InputError
from grpo_recipes.reports.record import Record
from grpo_recipes.run.compose import stored_run
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.lock import holder, lock_folder

_POLL_SECONDS = 0.3


def refresh(folder: RunFolder) -> None:
    """Brings run.json up to date. A process that holds the folder does that by itself."""
    if not folder.is_unfinished() or holder(folder.path):
        return
    with lock_folder(folder.path):
        refresh_held(folder)


def refresh_held(folder: RunFolder) -> bool:
    """For the holder of the folder's lock. Returns whether a remote job is still active."""
    if not folder.is_unfinished():
        return False
    if folder.read_job():
        return tracker_of(folder).sync()
    folder.update_state(status="failed", reason="its launcher was killed", phase=None)
    return False


def print_logs(folder: RunFolder, follow: bool) -> None:
    refresh(folder)
    shown = folder.read_log()
    print(shown, end="", flush=True)
    if not follow:
        return

    def show_new() -> None:
        nonlocal shown
        text = folder.read_log()
        print(text[len(shown) :], end="", flush=True)
        shown = max(shown, text, key=len)

    _wait(folder, show_new)


def stop(folder: RunFolder) -> None:
    """Asks for the stop, then waits for it, so that the folder records the last checkpoint."""
    # A job that costs money must be stopped also when the disk here is full.
    with suppress(InputError, OSError):
        refresh(folder)
    if not folder.is_unfinished():
        return
    if not folder.read_job():
        terminate_holder(folder.path)
    print("The run saves and stops. Ctrl-C ends only the wait for that.", file=sys.stderr, flush=True)
    while holder(folder.path) and (not folder.read_job() or folder.read_state()["phase"] == SUBMITTING):
        time.sleep(_POLL_SECONDS)
    if folder.read_job():
        tracker_of(folder).job.stop()
    elif folder.is_unfinished():
        # The signal ended a launcher that was not listening for it.
        folder.update_state(status="stopped", reason="interrupted by SIGTERM", phase=None)
    _wait(folder, lambda: None)


def fetch(folder: RunFolder, weights: bool) -> None:
    refresh(folder)
    if not folder.read_job():
        return
    if folder.is_unfinished():
        print("The job is still active, so there are only its metrics and its log to fetch.", file=sys.stderr)
        return
    with lock_folder(folder.path):
        tracker = tracker_of(folder)
        if folder.read_state()["status"] == "failed":
            tracker.sync()  # Its log or its results may have come late.
        if weights and folder.has_remote_model():
            tracker.fetch_model()


def fetch_stage(folder: RunFolder, stage: str) -> None:
    """`fetch` brings only the run's own model. Those of its other stages stay with the job's checkpoints."""
    record = Record(folder)
    is_saved = stage in record.state.get("finished_stages", []) or record.state.get("model_saved")
    is_wanted = stage in record.run.method.stages and not record.model_after(stage).exists()
    if folder.read_job() and is_saved and is_wanted:
        print(f"Fetching the model of the stage {stage}.", file=sys.stderr, flush=True)
        with lock_folder(folder.path):
            tracker_of(folder).fetch_model(None if stage == record.kept_stage else stage)


def _wait(folder: RunFolder, on_poll: Callable[[], None]) -> None:
    while folder.is_unfinished() or holder(folder.path):
        if holder(folder.path):
            time.sleep(_POLL_SECONDS)
        elif folder.read_job():
            with lock_folder(folder.path):
                tracker_of(folder).wait(on_poll)
        else:
            refresh(folder)
        on_poll()


def tracker_of(folder: RunFolder) -> Tracker:
    backend = backend_of(stored_run(folder))
    # For a job whose files lie in the run folder, which may have moved since.
    record = {"local_folder": str(folder.path), **folder.read_job()}
    return Tracker(folder, backend.job(record), backend.poll_seconds)


def terminate_holder(path: Path) -> None:
    owner = holder(path)
    if not owner:
        return
    if owner.host != socket.gethostname():
        raise InputError(f"{path} is being trained on {owner.host}. Run `stop` there.")
    os.kill(owner.pid, signal.SIGTERM)
