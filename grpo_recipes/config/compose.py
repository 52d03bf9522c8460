"""Has Hydra compose the groups and the overrides, and words its errors."""

import datetime
import os
import re
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from grpo_recipes.config.own_config import own_file, primary_config
from grpo_recipes.config.schema import defaults
from grpo_recipes.core.errors import InputError, first_line, missing_extra, refuse, suggestion
from grpo_recipes.system.secrets import flatten

_PACKAGE = Path(__file__).resolve().parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_OTHER_WAY = {"model": " For any other model, set model.id.", "dataset": " For a file, set dataset.path."}


def new_run_name() -> str:
    """The random part keeps apart runs that start in the same second, also on different machines."""
    return f"{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(3)}"


OmegaConf.register_new_resolver("new_run_name", new_run_name, replace=True, use_cache=True)
ConfigStore.instance().store(name="schema_defaults", node=defaults())
OmegaConf.register_new_resolver("steps_unless_epochs", lambda steps, epochs: -1 if epochs else steps, replace=True)
OmegaConf.register_new_resolver("with_lora", lambda lora, rate, otherwise: rate if lora else otherwise, replace=True)
OmegaConf.register_new_resolver("if_equal", lambda a, b, value, otherwise: value if a == b else otherwise, replace=True)


def compose_config(
    overrides: Sequence[str], config_dir: str | os.PathLike[str] | None, config_name: str = "config"
) -> DictConfig:
    arguments = hydra_overrides(overrides, config_dir)
    with hydra_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3", job_name="grpo_recipes"):
        return hydra.compose(primary_name(config_name, config_dir), arguments, return_hydra_config=True)


def primary_name(config_name: str, config_dir: str | os.PathLike[str] | None) -> str:
    with hydra_errors():
        return primary_config(config_name, Path(config_dir) if config_dir else None, CONF)


def keys_in_own_files(overrides: Sequence[str], config_dir: str | None, config_name: str) -> set[str]:
    """The settings that the person's own files set, among the files that this composition reads."""
    primary = own_file(config_name, config_dir, CONF)
    keys = set(flatten(OmegaConf.to_container(OmegaConf.load(primary)))) if primary else set()
    if not config_dir:
        return keys
    arguments = hydra_overrides(overrides, config_dir)
    with hydra_errors(), hydra.initialize_config_dir(str(CONF), version_base="1.3", job_name="grpo_recipes"):
        loader = GlobalHydra.instance().config_loader()
        used = loader.compute_defaults_list(primary_name(config_name, config_dir), arguments, RunMode.RUN).defaults
    for default in used:
        name = f"{str(default.config_path).removesuffix('.yaml')}.yaml"
        file = Path(config_dir).expanduser() / name
        if file.is_file() and not (CONF / name).exists():
            content = flatten(OmegaConf.to_container(OmegaConf.load(file)))
            keys |= {f"{default.package}.{key}".lstrip(".") for key in content}
    return keys


def group_options(config_dir: str | os.PathLike[str] | None = None) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for root in (CONF, *([Path(config_dir)] if config_dir else [])):
        for file in sorted(root.glob("*/*.yaml")):
            groups.setdefault(file.parent.name, []).append(file.stem)
    return groups


def shipped_models() -> set[str]:
    return {yaml.safe_load(file.read_bytes())["id"] for file in CONF.glob("model/*.yaml")}


def without_globs(overrides: Sequence[str], config_dir: str | os.PathLike[str] | None) -> list[str]:
    """Each glob() becomes the list of the group's options that it matches."""

    def spelled_out(text: str) -> str:
        try:
            override = OverridesParser.create().parse_override(text)
        except HydraException:
            return text  # Composing will say what is wrong with it.
        glob = override.value()
        if not isinstance(glob, Glob):
            return text
        key = override.key_or_group
        options = group_options(config_dir).get("dataset" if key == "eval.dataset" else key, [])
        names = glob.filter(options)
        if not names:
            listed = f"Its options are: {', '.join(options)}." if options else "Only a group's options can be matched."
            raise InputError(f"{text} matches nothing. {listed}")
        return f"{text.partition('=')[0]}={','.join(dict.fromkeys(names))}"

    return list(map(spelled_out, overrides))


def hydra_overrides(overrides: Sequence[str], config_dir: str | os.PathLike[str] | None) -> list[str]:
    """Checks group choices, and lets a setting be given without `+`: the schema, not Hydra, finds misspellings."""
    arguments = _open_config_dir(config_dir)
    groups = group_options(config_dir)
    problems = []
    for text in without_globs(overrides, config_dir):
        try:
            override = OverridesParser.create().parse_override(text)
        except (OverrideParseException, HydraException):
            key = text.partition("=")[0]
            problems.append(f"Cannot read the override for {key!r}. Write KEY=VALUE, with a setting's name as KEY.")
            continue
        key = override.key_or_group
        names = _option_names(override)
        if re.fullmatch(r"eval\.dataset|dataset\.parts\.\w+", key) and names:
            problems += _unknown(key, names, "dataset", groups)
            arguments.append(f"+dataset@{text.lstrip('+')}")
        elif key in groups and not override.is_delete():
            problems += [problem + _OTHER_WAY.get(key, "") for problem in _unknown(key, names, key, groups)]
            if key == "sweep" and "optuna" in names:
                problems += missing_extra("optuna", "optuna", "sweep=optuna")
            # People write `+experiment=` from habit, but the defaults list already has that group.
            arguments.append(text.lstrip("+") if key in ("experiment", "sweep") else text)
        elif key.startswith("hydra") or override.is_delete() or override.package:
            arguments.append(text)
        else:
            arguments.append("++" + text.lstrip("+"))
    refuse(problems)
    return arguments


def _option_names(override: Override) -> list[str]:
    """The options that it would choose if its key were a group's."""
    chosen = list(override.sweep_string_iterator()) if override.is_discrete_sweep() else [override.value()]
    names: list[Any] = []
    for choice in chosen:
        names += choice if isinstance(choice, list) else [choice]
    return [name for name in names if isinstance(name, str) and name != "null" and not name.startswith("[")]


def _unknown(key: str, names: list[str], group: str, groups: dict[str, list[str]]) -> list[str]:
    known = groups[group]
    return [f"{key}={name}: no such {group}. {suggestion(name, known)}" for name in names if name not in known]


def make_importable(*folders: Path) -> None:
    sys.path.extend(str(folder) for folder in folders if folder.is_dir() and str(folder) not in sys.path)


def _open_config_dir(config_dir: str | os.PathLike[str] | None) -> list[str]:
    """Makes the person's modules importable, as `python -m` does and a console script does not."""
    if not config_dir:
        make_importable(Path.cwd())
        return []
    folder = Path(config_dir).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"--config-dir {config_dir}: no such folder.")
    make_importable(Path.cwd(), folder)
    quoted = str(folder).replace("'", "\\'")
    return [f"hydra.searchpath=['file://{quoted}']"]


@contextmanager
def hydra_errors() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise InputError(f"A config file is not valid YAML: {' '.join(str(error).split())}") from error
    except UnicodeDecodeError as error:
        raise InputError("A config file is not UTF-8 text. Save it again as UTF-8.") from error
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key}: this setting is required. Add {error.full_key}=VALUE.") from error
    except OmegaConfBaseException as error:
        raise InputError(f"{getattr(error, 'full_key', None) or 'config'}: {first_line(error)}") from error
    except HydraException as error:
        message = str(error).partition("Config search path")[0].strip()
        if "Ambiguous value" in message:
            message = f"{first_line(error)}. Add -m to sweep over the values, or quote them as one."
        cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
        raise InputError(message + cause) from error


def deepspeed_of(strategy: str) -> dict[str, Any] | None:
    """The DeepSpeed config in one of our strategies' files."""
    return yaml.safe_load((CONF / f"strategy/{strategy}.yaml").read_bytes())["strategy"].get("deepspeed")
