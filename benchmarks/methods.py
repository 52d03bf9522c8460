"""Trains one experiment with each method, and draws the held-out accuracy against the time spent training."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes import InputError, compose
from grpo_recipes.evaluation import figures, wording
from grpo_recipes.launch.execute import checked_plan, execute
from grpo_recipes.launch.sweeps.points import baseline_key
from grpo_recipes.reports.charts import COLOURS, Chart, Line, Points
from grpo_recipes.reports.plot import as_png
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Evaluation

METHODS = ("sft_grpo", "sft", "guided", "grpo", "plain_sft")
# With these, every method trains builtin_cpu for about as long as that experiment itself does.
_ALONE = "trainer.max_steps=20 eval.every_steps=10"
BUILTIN_CPU = {
    "sft_grpo": "",
    "sft": "sft.max_steps=32 eval.every_steps=16",
    "guided": f"{_ALONE} trainer.learning_rate=1e-3",
    "grpo": f"{_ALONE} trainer.learning_rate=5e-4",
}


def main() -> None:
    options = _arguments()
    baselines = dict[str, Path]()
    for seed in options.seeds:
        out = options.out if seed is None else options.out / f"seed-{seed}"
        lines = list(_compare(options, out, [] if seed is None else [f"seed={seed}"], baselines))
        title = f"{options.experiment}: accuracy on the test rows"
        chart = Chart(title, lines, is_share=True, axis="seconds of training")
        picture = out / "methods.png"
        picture.write_bytes(as_png([chart], columns=1))
        print(f"Chart: {picture}", flush=True)


def _compare(options: argparse.Namespace, out: Path, common: list[str], baselines: dict[str, Path]) -> Iterator[Line]:
    longest = options.seconds
    for method in options.methods:
        folder = _train(method, [f"output_dir='{out / method}'", *common], options, longest, baselines)
        evaluation = folder.read_evaluation()
        assert evaluation and evaluation["gain"]
        gain, points = evaluation["gain"], _curve(folder, evaluation)
        longest = options.seconds or max(longest, points[-1][0])
        after = f"{figures.accuracy(evaluation['after'])}, a gain of {figures.difference(gain)}"
        print(f"{method:<10} {points[-1][0]:>5.0f} s  {after}", *wording.stage_findings(evaluation), flush=True)
        yield Line(method, points, COLOURS[METHODS.index(method)])


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark methods", description=__doc__)
    parser.add_argument("--experiment", default="builtin_cpu")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[None], help="compare once with each, in its folder")
    parser.add_argument("--seconds", type=float, default=0, help="for plain_sft (default: the longest run before it)")
    parser.add_argument("--out", type=Path, default=Path("runs/methods"), help="finished runs there are used again")
    parser.add_argument("--set", nargs="+", default=[], metavar="[METHOD:]KEY=VALUE", help="for all runs, or for one")
    return parser.parse_args()


def _train(
    method: str, own: list[str], options: argparse.Namespace, seconds: float, baselines: dict[str, Path]
) -> RunFolder:
    overrides = [f"experiment={options.experiment}", "wandb.mode=disabled", *own]
    if method != "plain_sft":
        overrides += [f"method={method}", *BUILTIN_CPU[method].split() * (options.experiment == "builtin_cpu")]
    elif seconds:
        stage = f"method.stages.plain={{_target_:benchmarks.plain_sft.PlainSft,seconds:{seconds:.0f}}}"
        overrides += ["method=sft", "~method.stages.sft", stage]
    else:
        raise InputError("plain_sft trains for as long as another method. Name one before it, or give --seconds.")
    for text in options.set:
        only, _, override = text.partition(":")
        overrides += [text] if only not in METHODS else [override] * (only == method)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        plan = checked_plan(compose(*overrides))
        # The untrained model answers once for all methods.
        key = baseline_key(plan)
        result = execute(plan, baseline=baselines.get(key))
    if not result.evaluation:
        sys.exit(f"{method} {result.status}: {result.reason}\n{plan.run.folder.read_log()[-2000:]}")
    baselines[key] = plan.run.folder.baseline
    return plan.run.folder


def _curve(folder: RunFolder, evaluation: Evaluation) -> Points:
    """Evaluations on the way are of the test rows, as long as the run has no validation rows."""
    points, elapsed = list[tuple[float, float]](), 0.0
    for stage in evaluation["stages"]:
        clock = elapsed
        for step in folder.step_log(stage["name"]).read()[:-1] if "validation" not in evaluation else ():
            clock += step["step_time"]
            points += [(clock, step["eval/accuracy"])] if "eval/accuracy" in step else []
        elapsed += stage["seconds"]
        points.append((elapsed, stage["accuracy"]))
    return points


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
