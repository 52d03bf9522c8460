"""Runs checked points: local ones in turn, remote ones side by side."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from grpo_recipes.backends import control
from grpo_recipes.backends.base import backend_of
from grpo_recipes.backends.remote.tracker import Tracker
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.launch.execute import execute
from grpo_recipes.launch.new_folder import write_gate
from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.sweeps.points import baseline_key, has_active_job, is_done
from grpo_recipes.reports.run_report import update_report
from grpo_recipes.reports.summary import describe_result
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.store.lock import holder, lock_folder
from grpo_recipes.system.secrets import redact


class SweepInterrupted(Exception):
    pass


class Scheduler:
    def __init__(self) -> None:
        self.results: dict[Path, Result] = {}
        self.left_waiting = 0
        self._jobs: dict[Path, Tracker] = {}
        self._baselines: dict[str, list[Path]] = {}
        self._shown: dict[Path, str] = {}

    def run(self, plans: Sequence[Plan], others: Sequence[RunFolder]) -> None:
        """`others` are all the sweep's folders: a job that an earlier command left takes a place too."""
        for folder in others:
            if folder.read_job() and folder.is_unfinished():
                self._jobs[folder.path] = control.tracker_of(folder)
        self._poll()
        for plan in plans:
            self._offer_baseline(plan)
        waits = all(backend_of(plan.run).wait for plan in plans)
        for plan in {plan.run.folder.path: plan for plan in plans}.values():
            folder = plan.run.folder
            if is_done(plan) or has_active_job(plan.run):
                write_gate(plan.run)
            if is_done(plan):
                print(f"{folder.path.name}: finished already.", flush=True)
                self.results[folder.path] = folder.result()
            elif has_active_job(plan.run) or folder.path in self.results:
                self.results[folder.path] = folder.result()
            elif self._find_room(plan.run.backend.max_parallel, waits):
                self._start(plan)
            else:
                self.left_waiting += 1
        self._find_room(1, waits)

    def _start(self, plan: Plan) -> None:
        folder = plan.run.folder
        print(f"\n=== {folder.path.name} ===", flush=True)
        offered = [file for key in _baseline_keys(plan) for file in self._baselines.get(key, ())]
        baseline = next((file for file in offered if file.exists()), None)
        try:
            result = execute(plan, detach=True, baseline=baseline)
        except (InputError, ServiceError) as error:
            print(f"error: {redact(str(error))}", file=sys.stderr)
            result = Result("failed", str(error), folder.path, None)
        else:
            self._offer_baseline(plan)
            if not folder.is_unfinished():
                print(describe_result(result), flush=True)
        self.results[folder.path] = result
        if has_active_job(plan.run):
            self._jobs[folder.path] = control.tracker_of(folder)
        elif (result.reason or "").startswith("interrupted"):
            raise SweepInterrupted

    def _offer_baseline(self, plan: Plan) -> None:
        """A folder that never trained may hold answers to settings that have changed since."""
        folder = plan.run.folder
        if folder.state.exists() and (folder.latest_log().read() or has_active_job(plan.run)):
            for key in _baseline_keys(plan):
                self._baselines.setdefault(key, []).append(folder.baseline)

    def _find_room(self, places: int, wait: bool) -> bool:
        while wait and len(self._jobs) >= places:
            time.sleep(min(tracker.poll_seconds for tracker in self._jobs.values()))
            self._poll()
        return len(self._jobs) < places

    def _poll(self) -> None:
        for path, tracker in list(self._jobs.items()):
            if holder(path):
                continue  # `status` or `stop` has it for the moment.
            folder = RunFolder(path)
            with lock_folder(path):
                goes_on = tracker.poll()
            self._show(folder)
            if not goes_on:
                del self._jobs[path]
                update_report(folder)
                if path in self.results:
                    self.results[path] = folder.result()

    def _show(self, folder: RunFolder) -> None:
        state = folder.read_state()
        log = folder.latest_log()
        steps = f"{len(log.read())}/{log.counts(state)['max_steps']}"
        line = f"{folder.path.name}: {state['status']}, {log.step_name} {steps}"
        detail = state["phase"] or state["reason"]
        if detail:
            line += f" ({detail})"
        if self._shown.get(folder.path) != line:
            self._shown[folder.path] = line
            print(line, flush=True)


def _baseline_keys(plan: Plan) -> list[str]:
    """A point with the same examples is preferred, since its baseline holds the prompted answers too."""
    key = baseline_key(plan)
    return [key + plan.prompted.digest, key] if plan.prompted else [key]
