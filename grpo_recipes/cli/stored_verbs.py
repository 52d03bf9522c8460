"""`resume` and `eval`, which start from a run's stored settings and lay the command's on top."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from grpo_recipes.cli.command import Command, exit_status
from grpo_recipes.config.compose import group_options, hydra_errors, hydra_overrides, keys_in_own_files, new_run_name
from grpo_recipes.config.typed_values import value_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.stored import Stored
from grpo_recipes.run.compose import stored_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.sweep import runs_in


def resume(command: Command) -> int:
    output_dir, command = command.take("output_dir")
    paths = [*command.paths, output_dir] if output_dir else list(command.paths)
    if len(paths) != 1:
        raise InputError("`resume` needs one run's folder. Write: resume RUN [SETTING=VALUE ...]")
    folder = runs_in(paths[0])[0]
    if folder.path != Path(paths[0]).expanduser().absolute():
        raise InputError(f"{paths[0]} is a sweep. Repeat its command, or name one point, such as {folder.path}.")
    groups = _group_choices(command)
    if groups:
        raise InputError(f"{groups[0]}: a run brings its own groups. Set single settings, or start a new run.")
    settings = stored_run(folder, command.config_dir).to_settings()
    kept = [text for text in settings["origin"]["overrides"] if _key(text) not in map(_key, command.overrides)]
    settings["origin"]["overrides"] = [*kept, *command.overrides]
    run = Run.from_settings(_with_overrides(settings, command.overrides))
    from grpo_recipes.launch.execute import launch

    return exit_status(launch(run, folder.read_state()["task"], Stored.of(folder, insists=True)))


def evaluate(command: Command) -> int:
    output_dir, rest = command.take("output_dir")
    path = command.paths[0] if command.paths else output_dir
    folder = RunFolder(Path(path or ".").expanduser().absolute())
    if path and folder.state.exists() and folder.read_state()["task"] == "train":
        run = _result_of(folder, command) if command.paths else _result_of(folder, rest, ignore_groups=True)
        stored = Stored.of(folder, insists=True)
    elif command.paths:
        raise InputError(f"{folder.path} is not a training run's folder. For any other model, use eval model.id=NAME.")
    else:
        run, stored = command.compose(), None
    if run.eval.endpoint:
        from grpo_recipes.launch.served import evaluate_endpoint

        # The default of model.id, and a run's own, are no names that a server knows.
        named = command.take("model.id")[0] or None
        if not (named or stored) and _names_a_model(command, run):
            named = run.model.id
        return exit_status(evaluate_endpoint(run, stored, named))
    from grpo_recipes.launch.execute import launch

    return exit_status(launch(run, "eval", stored))


def _names_a_model(command: Command, run: Run) -> bool:
    if command.take("model")[0]:
        return True
    return "model.id" in keys_in_own_files(command.overrides, command.config_dir, run.origin.config_name)


def _result_of(folder: RunFolder, command: Command, ignore_groups: bool = False) -> Run:
    """A run's own settings, so its own held-out rows, pointed at its result."""

    def composed(override: str) -> dict[str, Any]:
        return replace(command, overrides=[override]).compose().to_settings()

    groups = _group_choices(command)
    others = [text for text in groups if _key(text) not in ("backend", "tools")]
    if others and not ignore_groups:
        raise InputError(
            f"{others[0]}: a run brings its own groups. To choose others, use eval model.id={folder.path}."
        )
    settings = stored_run(folder, command.config_dir).to_settings()
    # A remote run is evaluated here, unless the command asks for a job.
    backend, _ = command.take("backend")
    if backend or folder.read_job():
        settings["backend"] = composed(f"backend={backend or 'local'}")["backend"]
    tools, _ = command.take("tools")
    if tools:
        settings["tools"]["use"] = composed(f"tools={tools}")["tools"]["use"]
    for text in command.overrides:
        if _key(text) == "eval.dataset":
            settings["eval"]["dataset"] = composed(text)["eval"]["dataset"]
            groups.append(text)
    settings["output_dir"] = str(folder.path / "evals" / new_run_name())
    merged = _with_overrides(settings, [text for text in command.overrides if text not in groups])
    merged["model"] |= {"id": str(folder.path), "revision": None}
    merged["origin"]["overrides"] = [str(folder.path), *command.take("output_dir")[1].overrides]
    return Run.from_settings(merged)


def _group_choices(command: Command) -> list[str]:
    hydra_overrides(command.overrides, command.config_dir)  # It words what is misspelled or cannot be read.
    return [text for text in command.overrides if _key(text) in group_options(command.config_dir)]


def _with_overrides(settings: dict[str, Any], overrides: list[str]) -> Any:
    with hydra_errors():
        given = OmegaConf.create()
        for text in overrides:
            OmegaConf.update(given, text.lstrip("+").partition("=")[0], value_of(text))
        return OmegaConf.to_container(OmegaConf.merge(settings, given))


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
