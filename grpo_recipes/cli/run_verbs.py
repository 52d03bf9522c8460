"""The verbs that act on run folders. All but `logs` and `export` also take a sweep's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from grpo_recipes.backends import control
from grpo_recipes.cli.command import Command, exit_status
from grpo_recipes.cli.help import usage
from grpo_recipes.config.typed_values import text_of
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.reports.compare_report import write_comparison
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.reports.comparison_table import describe_comparison
from grpo_recipes.reports.record import Record
from grpo_recipes.reports.run_report import update_report, write_report
from grpo_recipes.reports.summary import describe_status
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.sweep import SweepFolder, runs_in


def status(command: Command) -> int:
    paths, _ = _arguments(command, "status")
    statuses = {exit_status(folder.result()) for folder in _shown_after(control.refresh, paths[0])}
    return 1 if 1 in statuses else max(statuses)


def logs(command: Command) -> int:
    paths, options = _arguments(command, "logs", follow=False)
    folder = _one_run(paths[0], "logs")
    control.print_logs(folder, options["follow"])
    update_report(folder)
    return exit_status(folder.result()) if options["follow"] else 0


def stop(command: Command) -> int:
    paths, _ = _arguments(command, "stop")
    sweep = SweepFolder(Path(paths[0]).expanduser())
    if sweep.points:
        control.terminate_holder(sweep.path)  # It would start the next point otherwise.
    _shown_after(control.stop, paths[0])
    return 0


def fetch(command: Command) -> int:
    paths, options = _arguments(command, "fetch", weights=True)
    folders = _shown_after(lambda folder: control.fetch(folder, options["weights"]), paths[0])
    return int(any(folder.result().status == "failed" for folder in folders))


def report(command: Command) -> int:
    paths, _ = _arguments(command, "report")
    for folder in runs_in(paths[0]):
        write_report(Record(folder))
        print(folder.report)
    return 0


def compare(command: Command) -> int:
    paths, options = _arguments(command, "compare", out=None)
    comparison = Comparison([folder for path in paths for folder in runs_in(path)])
    one_sweep = len(paths) == 1 and SweepFolder(Path(paths[0]).expanduser()).points
    page = Path(options["out"] or Path(paths[0] if one_sweep else ".", "compare.html")).expanduser()
    if page.suffix != ".html":
        raise InputError(f"out={page}: name a file that ends in .html.")
    print(describe_comparison(comparison))
    print(f"Page: {write_comparison(comparison, page)}")
    return 0


def export(command: Command) -> int:
    from grpo_recipes.export.model import Options, export_model

    paths, options = _arguments(command, "export", **vars(Options()))
    if len(paths) != 2:
        raise InputError(f"`export` needs a run's folder and a new one. Write: {usage('export')}")
    folder = _one_run(paths[0], "export")
    chosen = Options(**options)
    if chosen.stage:
        control.fetch_stage(folder, chosen.stage)
    print(export_model(folder, Path(paths[1]).expanduser().absolute(), chosen))
    return 0


RUN_VERBS: dict[str, Callable[[Command], int]] = {
    verb.__name__: verb for verb in (status, logs, stop, fetch, report, compare, export)
}


def _shown_after(action: Callable[[RunFolder], None], path: str) -> list[RunFolder]:
    """One damaged point of a sweep does not keep the others from being shown, or stopped."""
    folders = runs_in(path)
    problems: list[str] = []
    for folder in folders:
        if len(folders) > 1:
            print(f"\n=== {folder.path.name} ===")
        try:
            action(folder)
            update_report(folder)
            print(describe_status(folder))
        except InputError as error:
            problems += error.problems
    refuse(problems)
    return folders


def _one_run(path: str, verb: str) -> RunFolder:
    first, *others = runs_in(path)
    if others:
        raise InputError(
            f"`{verb}` takes one run, and {path} is a sweep. Name one of its points, such as {first.path}."
        )
    return first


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
