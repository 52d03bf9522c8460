"""Shows a run's progress by following its folder: a bar on a terminal, a line per step anywhere else."""

from importlib.util import find_spec
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn
from rich.progress import Progress as Bar

from grpo_recipes.reports.pace import describe_remainder, describe_scores
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Metrics
from grpo_recipes.store.steps import StepLog


class Progress:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._live = self._console.is_terminal
        if self._console.is_jupyter:
            # Without that package, rich draws nothing in a notebook.
            self._live = bool(find_spec("ipywidgets"))
        self._bar = Bar(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[figures]}", markup=False),
            console=self._console,
            disable=not self._live,
            auto_refresh=False,
            transient=True,
        )
        state = folder.read_state()
        log = folder.latest_log()
        self._shown = {each: max([0, *(line["step"] for line in each.read())]) for each in folder.step_logs}
        self._read_sizes = dict.fromkeys(folder.step_logs, 0)
        total = log.counts(state)["max_steps"] or None
        self._task = self._bar.add_task("", total=total, completed=self._shown[log], figures="")
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def refresh(self, stopping: bool) -> None:
        state = self._folder.read_state()
        for log in self._folder.step_logs:
            for history in self._new_steps(log):
                figures = f"{describe_scores(history, '  ')}  {describe_remainder(state, log, history)}"
                self._show_step(log.step_name, history[-1], log.counts(state)["max_steps"], figures)
        for warning in state["warnings"]:
            self._say_once(f"Warning: {warning}")
        if stopping:
            self._say_once("Saving at the end of this step. Press Ctrl-C again to quit at once.")
        if not self._live and state["phase"]:
            self._say_once(f"{state['phase'][0].upper()}{state['phase'][1:]}.")
        self._bar.update(self._task, description=state["phase"] or "", refresh=True)

    def _show_step(self, name: str, metrics: Metrics, steps: int, figures: str) -> None:
        if metrics.get("eval/accuracy") is not None:
            self._say_once(f"Held-out accuracy at {name} {metrics['step']}: {metrics['eval/accuracy']:.1%}")
        if metrics.get("eval/reward") is not None:
            self._say_once(f"Held-out reward at {name} {metrics['step']}: {metrics['eval/reward']:.3f}")
        self._bar.update(self._task, total=steps, completed=metrics["step"], figures=figures)
        if not self._live:
            self._console.print(f"{name} {metrics['step']}/{steps}  {figures}")

    def _new_steps(self, log: StepLog) -> list[list[Metrics]]:
        """Each with all the steps before it, also those of an earlier launch."""
        size = log.metrics.stat().st_size if log.metrics.exists() else 0
        if size == self._read_sizes[log]:
            return []
        # A restarted job goes back to its checkpoint, so the file can also shrink.
        lines = log.read()
        shown = self._shown[log]
        self._read_sizes[log] = size
        self._shown[log] = lines[-1]["step"] if lines else 0
        return [lines[: index + 1] for index, line in enumerate(lines) if line["step"] > shown]

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._console.print(text)
