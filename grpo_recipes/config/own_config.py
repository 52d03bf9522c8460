"""`--config-name`: lays a config of the person's own over ours, however its defaults list is written."""

import hashlib
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

from grpo_recipes.core.errors import InputError

OURS = "config"
# A config that has one of these is complete there, and must not be mixed with the group's default.
_WHOLE_GROUP = {
    "dataset": "_target_",
    "backend": "_target_",
    "reward": "terms",
    "method": "stages",
    "strategy": "deepspeed",
}


def own_file(name: str, config_dir: str | Path | None, conf: Path) -> Path | None:
    if name == OURS:
        return None
    folders = [Path(config_dir).expanduser() if config_dir else Path.cwd(), conf]
    files = (folder / f"{Path(name).expanduser()}{end}" for folder in folders for end in ("", ".yaml", ".yml"))
    file = next(filter(Path.is_file, files), None)
    if not file:
        raise InputError(
            f"--config-name {name}: there is no such YAML file in {folders[0]}. Name its folder with --config-path."
        )
    return file


def primary_config(name: str, config_dir: str | Path | None, conf: Path) -> str:
    """The name that Hydra knows it by. Hydra itself would look for it only among our own files."""
    file = own_file(name, config_dir, conf)
    if not file:
        return OURS
    primary = _content(conf / f"{OURS}.yaml")
    entries = primary["defaults"]
    groups = {group for entry in entries if isinstance(entry, dict) for group in entry if " " not in group}
    # Hydra wants the overrides last.
    place = next(n for n, entry in enumerate(entries) if isinstance(entry, dict) and "override" in next(iter(entry)))
    entries.insert(place, _stored(_as_overlay(file, groups, ())))
    return _stored(primary)


def _as_overlay(file: Path, groups: set[str], within: tuple[Path, ...]) -> dict[str, Any]:
    if file in within:
        raise InputError(f"{file} includes itself in its `defaults`.")
    content = _content(file)
    content.pop("origin", None)  # A run's stored config has it.
    entries, chosen = [], {}
    for entry in content.pop("defaults", None) or []:
        key = next(iter(entry)) if isinstance(entry, dict) and entry else None
        included = file.parent / f"{str(entry).removesuffix('.yaml')}.yaml"
        if key:
            group = key.split()[-1].lstrip("/")
            if group in groups or key.startswith("override"):
                chosen[group] = entry[key]
            else:
                entries.append(entry)
        elif _names_ours(str(entry), file):
            continue
        elif entry != "_self_" and "/" not in str(entry) and included.is_file():
            entries.append(_stored(_as_overlay(included, groups, (*within, file))))
        else:
            entries.append(entry)
    if "_self_" not in entries:
        entries.append("_self_")
    whole = {
        group: None
        for group, key in _WHOLE_GROUP.items()
        if isinstance(content.get(group), dict) and key in content[group]
    }
    overrides = [{f"override /{group}": name} for group, name in (whole | chosen).items()]
    return {"defaults": [*entries, *overrides], **content}


def _names_ours(entry: str, file: Path) -> bool:
    """Our config is below the person's anyway. Its name is theirs where they have another file of that name."""
    has_own = file.stem != OURS and (file.parent / f"{OURS}.yaml").is_file()
    return entry.lstrip("/").removesuffix(".yaml") in (OURS, "schema_defaults") and not has_own


def _content(file: Path) -> dict[str, Any]:
    content: Any = OmegaConf.to_container(OmegaConf.load(file))
    if not isinstance(content, dict):
        raise InputError(f"{file} must hold settings by their names.")
    return content


def _stored(content: dict[str, Any]) -> str:
    name = f"own_{hashlib.sha256(repr(content).encode()).hexdigest()[:12]}"
    ConfigStore.instance().store(name=name, node=content, package="_global_")
    return name
