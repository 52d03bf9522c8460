"""`evaluate`: a model, a run's result or a server, without training."""

import os
from pathlib import Path

from grpo_recipes.api.runs import RunLike, path_of
from grpo_recipes.api.stored_settings import evaluating_run
from grpo_recipes.config.compose import keys_in_own_files
from grpo_recipes.config.typed_values import quote_values, take
from grpo_recipes.core.errors import InputError
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.system.triton import hide_unusable_triton


def evaluate(*arguments: RunLike, config_dir: str | os.PathLike[str] | None = None) -> Result:
    """The verb `eval`. The arguments are a run, if one is meant, and then overrides.

    A model that misses its gate raises nothing. The result's `gate` says so.
    """
    runs = [path_of(each) for each in arguments if not _is_override(each)]
    if len(runs) > 1:
        raise InputError(f"{runs[1]}: not KEY=VALUE. `evaluate` takes one run, and `compare` several.")
    overrides = quote_values([str(each) for each in arguments if _is_override(each)])
    return run_evaluation(runs[0] if runs else None, overrides, os.fspath(config_dir) if config_dir else None)


def run_evaluation(
    path: str | None, overrides: list[str], config_dir: str | None, config_name: str = "config"
) -> Result:
    """Without a `path`, an `output_dir` that holds a training run names that run."""
    from grpo_recipes.launch.stored import Stored

    hide_unusable_triton()
    output_dir, rest = take(overrides, "output_dir")
    folder = RunFolder(Path(path or output_dir or ".").expanduser().absolute())
    if (path or output_dir) and folder.state.exists() and folder.read_state()["task"] == "train":
        run = evaluating_run(folder, overrides if path else rest, config_dir, config_name, ignore_groups=not path)
        stored = Stored.of(folder, insists=True)
    elif path:
        raise InputError(f"{folder.path} is not a training run's folder. For any other model, use eval model.id=NAME.")
    else:
        run, stored = compose_run(overrides, config_dir, config_name), None
    if run.eval.endpoint:
        from grpo_recipes.launch.served import evaluate_endpoint

        # The default of model.id, and a run's own, are no names that a server knows.
        named = take(overrides, "model.id")[0] or None
        if not (named or stored) and _names_a_model(run, overrides, config_dir):
            named = run.model.id
        return evaluate_endpoint(run, stored, named)
    if run.eval.baseline_endpoint:
        raise InputError(
            "eval.baseline_endpoint compares two servers. Serve your model too, and add eval.endpoint=URL. Or put a "
            "run's own answers beside the server's with: eval RUN eval.endpoint=URL model.id=NAME"
        )
    from grpo_recipes.launch.execute import launch

    return launch(run, "eval", stored)


def _is_override(argument: RunLike) -> bool:
    """The name of a run's folder may hold a = sign too."""
    if not isinstance(argument, str) or os.path.isfile(os.path.join(os.path.expanduser(argument), "run.json")):
        return False
    return "=" in argument or (argument.startswith("~") and "/" not in argument)


def _names_a_model(run: Run, overrides: list[str], config_dir: str | None) -> bool:
    if take(overrides, "model")[0]:
        return True
    return "model.id" in keys_in_own_files(overrides, config_dir, run.origin.config_name)
