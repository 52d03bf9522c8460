"""The settings of `resume` and `eval`, which start from a run's stored ones and lay the overrides on top."""

from typing import Any

from omegaconf import OmegaConf

from grpo_recipes.config.compose import group_options, hydra_errors, hydra_overrides, new_run_name
from grpo_recipes.config.typed_values import take, value_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.run.compose import compose_run, stored_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder


def resumed_run(folder: RunFolder, overrides: list[str], config_dir: str | None) -> Run:
    groups = _group_choices(overrides, config_dir)
    if groups:
        raise InputError(f"{groups[0]}: a run brings its own groups. Set single settings, or start a new run.")
    settings = stored_run(folder, config_dir).to_settings()
    kept = [text for text in settings["origin"]["overrides"] if _key(text) not in map(_key, overrides)]
    settings["origin"]["overrides"] = [*kept, *overrides]
    return Run.from_settings(_with_overrides(settings, overrides))


def evaluating_run(
    folder: RunFolder, overrides: list[str], config_dir: str | None, config_name: str, ignore_groups: bool = False
) -> Run:
    """A run's own settings, so its own held-out rows, pointed at its result."""

    def composed(override: str) -> dict[str, Any]:
        return compose_run([override], config_dir, config_name).to_settings()

    groups = _group_choices(overrides, config_dir)
    others = [text for text in groups if _key(text) not in ("backend", "tools")]
    if others and not ignore_groups:
        raise InputError(
            f"{others[0]}: a run brings its own groups. To choose others, use eval model.id={folder.path}."
        )
    settings = stored_run(folder, config_dir).to_settings()
    # A remote run is evaluated here, unless the command asks for a job.
    backend, _ = take(overrides, "backend")
    if backend or folder.read_job():
        settings["backend"] = composed(f"backend={backend or 'local'}")["backend"]
    tools, _ = take(overrides, "tools")
    if tools:
        settings["tools"]["use"] = composed(f"tools={tools}")["tools"]["use"]
    for text in overrides:
        if _key(text) == "eval.dataset":
            settings["eval"]["dataset"] = composed(text)["eval"]["dataset"]
            groups.append(text)
    settings["output_dir"] = str(folder.path / "evals" / new_run_name())
    merged = _with_overrides(settings, [text for text in overrides if text not in groups])
    merged["model"] |= {"id": str(folder.path), "revision": None}
    merged["origin"]["overrides"] = [str(folder.path), *take(overrides, "output_dir")[1]]
    return Run.from_settings(merged)


def _group_choices(overrides: list[str], config_dir: str | None) -> list[str]:
    hydra_overrides(overrides, config_dir)  # It words what is misspelled or cannot be read.
    return [text for text in overrides if _key(text) in group_options(config_dir)]


def _with_overrides(settings: dict[str, Any], overrides: list[str]) -> Any:
    with hydra_errors():
        given = OmegaConf.create()
        for text in overrides:
            OmegaConf.update(given, text.lstrip("+").partition("=")[0], value_of(text))
        return OmegaConf.to_container(OmegaConf.merge(settings, given))


def _key(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]
