"""The verbs that act on run folders. All but `logs` and `export` also take a sweep's."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from grpo_recipes.api import comparing, exporting
from grpo_recipes.api.runs import OpenedRun, one_run
from grpo_recipes.backends import control
from grpo_recipes.cli.command import Command
from grpo_recipes.cli.help import usage
from grpo_recipes.cli.json_output import Ending
from grpo_recipes.config.typed_values import text_of
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.export.options import Options
from grpo_recipes.reports.gate import describe_gate, result_of, sweep_gate
from grpo_recipes.reports.record import Record
from grpo_recipes.reports.run_report import update_report, write_report
from grpo_recipes.store.folder import RunFolder, exit_status
from grpo_recipes.store.lock import holder
from grpo_recipes.store.sweep import SweepFolder, runs_in


def status(command: Command) -> Ending:
    paths, _ = _arguments(command, "status")
    runs, problems = _shown_after(control.refresh, paths[0])
    sweep = SweepFolder(Path(paths[0]).expanduser())
    if not sweep.points:
        refuse(problems)
        return Ending(runs[0].exit_status, vars(runs[0]))
    if problems:
        return Ending(2, {"runs": runs}, tuple(problems))
    gate = sweep_gate(runs, is_complete=_has_ended(sweep, runs))
    if gate:
        print(f"\n=== The sweep ===\n{describe_gate(gate)}")
    return Ending(exit_status([run.status for run in runs], gate), {"runs": runs, "gate": gate})


def logs(command: Command) -> int:
    paths, options = _arguments(command, "logs", follow=False)
    folder = one_run(paths[0], "logs")
    control.print_logs(folder, options["follow"])
    update_report(folder)
    if not options["follow"]:
        return 0
    result = result_of(folder)
    if result.gate:
        print(describe_gate(result.gate), file=sys.stderr)
    return result.exit_status


def stop(command: Command) -> int:
    paths, _ = _arguments(command, "stop")
    sweep = SweepFolder(Path(paths[0]).expanduser())
    if sweep.points:
        control.terminate_holder(sweep.path)  # It would start the next point otherwise.
    _, problems = _shown_after(control.stop, paths[0])
    refuse(problems)
    return 0


def fetch(command: Command) -> int:
    paths, options = _arguments(command, "fetch", weights=True)
    runs, problems = _shown_after(lambda folder: control.fetch(folder, options["weights"]), paths[0])
    refuse(problems)
    return int(any(run.status == "failed" for run in runs))


def report(command: Command) -> int:
    paths, _ = _arguments(command, "report")
    for folder in runs_in(paths[0]):
        write_report(Record(folder))
        print(folder.report)
    return 0


def compare(command: Command) -> Ending:
    paths, options = _arguments(command, "compare", out=None)
    one_sweep = len(paths) == 1 and SweepFolder(Path(paths[0]).expanduser()).points
    compared = comparing.compare(*paths, out=options["out"] or Path(paths[0] if one_sweep else ".", "compare.html"))
    print(compared)
    return Ending(0, {name: value for name, value in vars(compared).items() if name != "text"})


def export(command: Command) -> int:
    paths, options = _arguments(command, "export", **vars(Options()))
    if len(paths) != 2:
        raise InputError(f"`export` needs a run's folder and a new one. Write: {usage('export')}")
    print(exporting.export(*paths, **options))
    return 0


RUN_VERBS: dict[str, Callable[[Command], int | Ending]] = {
    verb.__name__: verb for verb in (status, logs, stop, fetch, report, compare, export)
}


def _shown_after(action: Callable[[RunFolder], None], path: str) -> tuple[list[OpenedRun], list[str]]:
    """The runs and the problems. One damaged point of a sweep does not keep the others from being shown, or stopped."""
    folders = runs_in(path)
    runs: list[OpenedRun] = []
    problems: list[str] = []
    for folder in folders:
        if len(folders) > 1:
            print(f"\n=== {folder.path.name} ===")
        try:
            action(folder)
            update_report(folder)
            runs.append(OpenedRun.of(folder))
            print(runs[-1])
        except InputError as error:
            problems += error.problems
    return runs, problems


def _has_ended(sweep: SweepFolder, runs: list[OpenedRun]) -> bool:
    """A search places each point only when its turn comes, so its command may still add some."""
    return len(runs) == len(sweep.points) and not holder(sweep.path)


def _arguments(command: Command, verb: str, **options: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
    """An option whose default is a bool takes true or false, and any other takes text."""
    paths = command.paths
    if not paths:
        output_dir, command = command.take("output_dir")
        paths = (output_dir,) if output_dir else ()
    for text in command.overrides:
        name, value = text.partition("=")[0], text_of(text)
        is_switch = isinstance(options.get(name), bool)
        if name not in options or not value or (is_switch and value.lower() not in ("true", "false")):
            raise InputError(f"{name}: `{verb}` takes its settings from the run. Write: {usage(verb)}")
        options[name] = value.lower() == "true" if is_switch else value
    if not paths:
        raise InputError(f"`{verb}` needs a run's folder. Write: {usage(verb)}")
    return paths, options
