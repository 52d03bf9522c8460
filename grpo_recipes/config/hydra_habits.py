"""Gives a meaning here to what people set in other Hydra programs: its folders, and keys of their own."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from grpo_recipes.config.schema import Settings
from grpo_recipes.config.validation import setting_names
from grpo_recipes.core.errors import InputError

_USUAL_FOLDER = "runs/${new_run_name:}"
# conf/config.yaml gives both of Hydra's folders this value.
_NOT_SET = "."
_OTHER_NAMES = ("experiment", "sweep", "rollout", "learning_rate", "max_steps", "beta", "temperature")
_HEEDED = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweeper", "hydra/sweeper", "hydra.searchpath", "hydra.job.name")


def resolved_settings(config: DictConfig, overrides: Sequence[str], is_sweep: bool) -> dict[str, Any]:
    """A key of the person's own is there for others to refer to, and is gone once they have."""
    HydraConfig.instance().set_config(config)
    raw: Any = OmegaConf.to_container(config, resolve=False)
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings: Any = OmegaConf.to_container(own, resolve=True, throw_on_missing=True)
    kind = "sweep" if is_sweep and raw["hydra"]["sweep"]["dir"] != _NOT_SET else "run"
    if raw["hydra"][kind]["dir"] != _NOT_SET:
        folder = str(config.hydra[kind].dir)
        if raw["output_dir"] != _USUAL_FOLDER and settings["output_dir"] != folder:
            raise InputError(f"hydra.{kind}.dir and output_dir name different folders. Leave one of them out.")
        settings["output_dir"] = folder
    helpers = {*_referred_to(raw), *_added(overrides)}
    return {key: value for key, value in settings.items() if key in Settings.model_fields or key not in helpers}


def idle_overrides(config: DictConfig, overrides: Sequence[str], is_sweep: bool) -> Iterator[str]:
    referred_to = _referred_to(OmegaConf.to_container(config, resolve=False))
    for key in _added(overrides) - referred_to:
        yield f"+{key} has no effect, since it is no setting and nothing refers to ${{{key}}}."
    for key in (text.lstrip("+~").partition("=")[0] for text in overrides):
        if key.startswith(("hydra.sweep.dir", "hydra.sweeper", "hydra/sweeper")) and not is_sweep:
            yield f"{key} has no effect, since this is no sweep (-m)."
        elif key.startswith(("hydra.", "hydra/")) and not key.startswith(_HEEDED):
            yield f"{key} has no effect, since the run folder and `backend` decide that here."


def _referred_to(raw: object) -> set[str]:
    return set(re.findall(r"\$\{\s*(?:oc\.select:\s*)?([\w-]+)", str(raw)))


def _added(overrides: Sequence[str]) -> set[str]:
    """A name that is nearly a setting's is more likely misspelled, and is left for the schema to refuse."""
    keys = {re.split(r"[.=]", text.lstrip("+"))[0] for text in overrides if text.startswith("+")} - {"hydra"}
    names = [*(name.rpartition(".")[2] for name in setting_names()), *_OTHER_NAMES]
    return {key for key in keys if key.isidentifier() and not difflib.get_close_matches(key, names, cutoff=0.8)}
