"""`-m`: Hydra's sweeper proposes the points, and we check, run and compare them."""

import functools
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra

from grpo_recipes.backends.base import backend_of
from grpo_recipes.config.compose import CONF, compose_config, hydra_errors, hydra_overrides, primary_name, without_globs
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.execute import launch
from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.sweeps.points import Points
from grpo_recipes.launch.sweeps.scheduler import Scheduler, SweepInterrupted
from grpo_recipes.launch.sweeps.space import corner_points, first_point, key_of, swept_values
from grpo_recipes.reports.compare_report import write_comparison
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.reports.comparison_table import describe_comparison
from grpo_recipes.reports.gate import describe_gate, result_of, sweep_gate
from grpo_recipes.run.compose import compose_run
from grpo_recipes.store.files import is_in_use
from grpo_recipes.store.folder import exit_status
from grpo_recipes.store.lock import lock_folder
from grpo_recipes.store.sweep import SweepFolder
from grpo_recipes.system.secrets import redact

# Each point is a list of overrides.
Proposals = Sequence[Sequence[str]]
_LAUNCHER = "hydra_plugins.grpo_recipes_launcher.BatchLauncher"


def run_sweep(overrides: list[str], config_dir: str | None, config_name: str) -> int:
    sweeper = compose_config(first_point(overrides), config_dir, config_name).hydra.sweeper
    given = set(map(key_of, overrides))
    space = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items() if key_of(key) not in given]
    overrides = without_globs([*space, *overrides], config_dir)
    adapts = "BasicSweeper" not in sweeper._target_
    swept = swept_values(overrides)
    first = compose_run(first_point(overrides), config_dir, config_name, sweep="")
    if "output_dir" in swept or (adapts and not swept):
        raise InputError(
            "Sweep over settings other than output_dir, as in 'seed=1,2' or 'trainer.beta=interval(0,0.1)'."
        )
    sweep = _open(first.folder.path)
    points = Points(sweep, swept, config_dir, config_name)
    scheduler = Scheduler()
    if adapts:
        _check_search(points, overrides)
    refused: list[InputError] = []

    with ExitStack() as stack:
        lock_once = functools.cache(lambda: stack.enter_context(lock_folder(sweep.path)))

        def run_batch(batch: Proposals) -> list[float | None]:
            if first.backend.dry_run:
                return [launch(run).objective for run in [points.compose(point) for point in batch]]
            plans = [_plan_or_skip(points, point, refused) for point in batch] if adapts else points.plan_all(batch)
            lock_once()
            sweep.save()
            scheduler.run([plan for plan in plans if plan], sweep.runs())
            results = [scheduler.results.get(plan.run.folder.path) if plan else None for plan in plans]
            return [result.objective if result else None for result in results]

        again = f"Repeat the command with output_dir={shlex.quote(str(sweep.path))} to go on."
        try:
            _multirun(overrides, config_dir, config_name, run_batch, sweep.path)
        except SweepInterrupted:
            print(f"\nThe sweep is stopped. {again}")
            return 3
        except KeyboardInterrupt:
            stop = f"grpo-recipes stop {shlex.quote(str(sweep.path))}"
            print(f"\nDetached. Jobs that were submitted go on, until `{stop}`. {again}", file=sys.stderr)
            raise
        except ValueError as error:
            # Optuna has no best trial to name where all have failed.
            if "No trials are completed" not in str(error):
                raise
        gate = None
        if sweep.runs() and not first.backend.dry_run:
            _conclude(sweep)
            gate = sweep_gate([result_of(folder) for folder in sweep.runs()], is_complete=not scheduler.left_waiting)
    statuses = [result.status for result in scheduler.results.values()] + ["failed"] * len(refused)
    statuses += ["waiting"] * scheduler.left_waiting
    if statuses:
        print("Points: " + ", ".join(f"{statuses.count(name)} {name}" for name in dict.fromkeys(statuses)) + ".")
    if set(statuses) - {"finished"}:
        print(again)
    if gate:
        print(describe_gate(gate))
    return exit_status(statuses, gate)


def _open(path: Path) -> SweepFolder:
    sweep = SweepFolder(path)
    if not sweep.index.exists() and is_in_use(path):
        raise InputError(f"output_dir={path} holds files that are not a sweep. Choose a new or empty folder.")
    return sweep


def _check_search(points: Points, overrides: list[str]) -> None:
    """A search's points depend on the results, so each end and each choice is checked in their place."""
    first = points.compose(first_point(overrides), SweepFolder(points.sweep.path))
    if first.backend.dry_run or not backend_of(first).wait:
        raise InputError("A search needs each point's result. Leave out backend.dry_run and backend.wait=false.")
    with tempfile.TemporaryDirectory() as scratch:
        plans = points.plan_all(list(corner_points(overrides)), SweepFolder(Path(scratch)))
    if not all(plan.data.splits["validation"] for plan in plans):
        raise InputError(
            "A search maximises the result on the validation rows. Set eval.size and eval.validation_size above 0."
        )


def _plan_or_skip(points: Points, overrides: Sequence[str], refused: list[InputError]) -> Plan | None:
    try:
        return points.plan(overrides)
    except InputError as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        refused.append(error)
        return None


def _multirun(
    overrides: list[str], config_dir: str | None, config_name: str, run_batch: Callable[[Proposals], Any], folder: Path
) -> None:
    """Hydra's own files go to a scratch folder, so that a sweep that is refused leaves nothing."""
    arguments = [
        *hydra_overrides(overrides, config_dir),
        "hydra/launcher=basic",
        f"hydra.launcher._target_={_LAUNCHER}",
    ]
    with hydra.initialize_config_dir(str(CONF), version_base="1.3", job_name="grpo_recipes"):
        application: Any = GlobalHydra.instance().hydra
    with tempfile.TemporaryDirectory() as scratch, hydra_errors():
        arguments.append(f"hydra.sweep.dir='{scratch}'")
        application.multirun(primary_name(config_name, config_dir), run_batch, arguments, with_log_configuration=False)
        for file in Path(scratch).glob("optimization_results.yaml"):
            shutil.copyfile(file, folder / file.name)


def _conclude(sweep: SweepFolder) -> None:
    comparison = Comparison(sweep.runs())
    winner = comparison.best if comparison.chosen_on_validation else None
    sweep.save(winner=[record.folder.path.name for record in winner.records] if winner else None)
    print(f"\n{describe_comparison(comparison)}")
    print(f"Page: {write_comparison(comparison, sweep.path / 'compare.html')}")
