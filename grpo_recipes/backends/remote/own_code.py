"""Finds the person's own modules, packages and files that a run needs."""

import ast
import importlib.metadata
import importlib.util
import inspect
import os
import re
import shutil
import sys
import typing
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from grpo_recipes.config.targets import locate
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.paths import Command, LocalPath, ModuleName, holds
from grpo_recipes.run.imports import imported_names
from grpo_recipes.system.replaced import replaced
from grpo_recipes.system.scripts import find_script

_LONGEST_NAME = 255


@dataclass
class OwnCode:
    """`files` maps names in the job's working folder to files here. `requirements` can be installed instead."""

    files: dict[str, Path] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    _seen: set[str] = field(default_factory=lambda: {"grpo_recipes", "torch", *sys.stdlib_module_names})

    def add_module(self, dotted: str) -> None:
        name = dotted.partition(".")[0]
        if name in self._seen:
            return
        self._seen.add(name)
        spec = importlib.util.find_spec(name)
        if not spec:
            return  # An optional import that this machine does without too.
        locations = [Path(path) for path in spec.submodule_search_locations or filter(None, [spec.origin])]
        pins = _pins_from_an_index(name, locations)
        if pins:
            self.requirements += pins
            return
        for location in locations:
            for file in _visible_files(location):
                self.files[str(file.relative_to(location.parent))] = file
                if file.suffix == ".py":
                    self._follow(file, location.parent)

    def add_path(self, text: str) -> str:
        """Returns the name under which the job finds it."""
        path = Path(text).expanduser()
        if not path.exists():
            raise InputError(f"backend.files: {text} is no file or folder. The working folder is {Path.cwd()}.")
        whole = path.resolve()
        if _stays_inside(path):
            name = path
        elif whole.is_relative_to(Path.cwd()):
            name = whole.relative_to(Path.cwd())
        else:
            name = Path("outside", *whole.parts[1:])
        self.files |= {str(name / file.relative_to(path)): file.resolve() for file in _visible_files(path)}
        return str(name)

    def add_settings(self, value: Any, staying: Sequence[object] = ()) -> Any:
        """The same settings, with the paths in every section that has a `_target_` as the job finds them."""
        if isinstance(value, list):
            return [self.add_settings(child, staying) for child in value]
        if not isinstance(value, dict) or any(value is section for section in staying):
            return value
        if _is_section(value):
            return self.add_options(value)
        return {key: self.add_settings(child, staying) for key, child in value.items()}

    def add_options(self, value: Any, hint: object = None) -> Any:
        """The same options, with the files and folders that they name as the job finds them."""
        if _is_section(value):
            self.add_module(value["_target_"])
            self.files |= _files_for_a_job(value["_target_"])
            hints = _annotations(value["_target_"])
            return {key: self.add_options(child, hints.get(key)) for key, child in value.items()}
        if isinstance(value, dict):
            return {key: self.add_options(child, hint) for key, child in value.items()}
        if isinstance(value, list) and value and holds(hint, Command):
            return self._add_command([str(word) for word in value])
        if isinstance(value, list):
            return [self.add_options(child, hint) for child in value]
        if not (isinstance(value, str) and value):
            return value
        # A value that the annotation lists as a choice is only a word, even if a module has that name.
        if holds(hint, ModuleName) and not holds(hint, value):
            self.add_module(value)
        # A dataset's path may also be a name on the Hub.
        marked = holds(hint, LocalPath) and os.path.exists(os.path.expanduser(value))
        return self.add_path(value) if marked or _names_a_path(value) else value

    def _add_command(self, words: list[str]) -> list[str]:
        """A Python of this machine becomes the job's, and another installed program must be in the job's image."""
        program = Path(words[0])
        if re.fullmatch(r"python[\d.]*", program.name):
            words = ["python", *words[1:]]
        elif program.is_absolute() and shutil.which(program.name) == words[0]:
            words = [program.name, *words[1:]]
        sent = []
        for previous, word in zip(["", *words], words, strict=False):
            if previous == "-m":
                self.add_module(word)
            script = find_script(word)
            if script:
                with replaced(sys, "path", [str(script.parent), *sys.path]):
                    self.files[script.name] = script
                    self._follow(script, script.parent)
            sent.append(script.name if script else self.add_options(word))
        # Without its folder, a program would be looked for on the PATH.
        return [f"./{sent[0]}" if "/" in words[0] and not find_script(words[0]) else sent[0], *sent[1:]]

    def _follow(self, source: Path, root: Path) -> None:
        try:
            tree = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError):
            return
        for name in imported_names(tree):
            self.add_module(name)
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._add_literal(node.value, source.parent, root)

    def _add_literal(self, text: str, beside: Path, root: Path) -> None:
        """Hidden files such as .env are left out: they are where people keep keys."""
        path = Path(text)
        if _could_be_a_name(text) and _stays_inside(path) and not _is_hidden(path):
            if path.is_file():
                self.files[str(path)] = path.resolve()
            if (beside / path).is_file():
                self.files[str((beside / path).relative_to(root))] = beside / path


def _is_section(value: object) -> bool:
    return isinstance(value, dict) and str(value.get("_target_", "")).partition(".")[0].isidentifier()


def _files_for_a_job(name: str) -> dict[str, Path]:
    """A target of ours may need a package that cannot be installed in a job."""
    return getattr(locate(name, ""), "_files_for_a_job", dict)() if name.startswith("grpo_recipes.") else {}


def _annotations(name: str) -> dict[str, Any]:
    try:
        target = locate(name, "")
        return typing.get_type_hints(target.__init__ if inspect.isclass(target) else target, include_extras=True)
    except (InputError, NameError, TypeError):
        return {}  # A target among another's options may be one that only the job can import.


def _names_a_path(text: str) -> bool:
    """A plain word that happens to be a folder's name, such as `data`, is taken as a word."""
    if not (_could_be_a_name(text) and text.strip("./~")):
        return False
    path = Path(text).expanduser()
    return path.is_file() or ("/" in text and path.is_dir())


def _pins_from_an_index(name: str, locations: Iterable[Path]) -> list[str]:
    if not all({"site-packages", "dist-packages"} & set(location.parts) for location in locations):
        return []
    owners = [importlib.metadata.distribution(d) for d in importlib.metadata.packages_distributions().get(name, ())]
    # A package that came from a folder, a file or git is on no index.
    return [f"{owner.name}=={owner.version}" for owner in owners if not owner.read_text("direct_url.json")]


def _visible_files(location: Path) -> Iterator[Path]:
    if location.is_file():
        yield location
    for file in sorted(location.rglob("*")):
        if file.is_file() and not _is_hidden(file.relative_to(location)):
            yield file


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") or part == "__pycache__" for part in path.parts)


def _stays_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _could_be_a_name(text: str) -> bool:
    return text.isprintable() and 0 < len(text.encode()) <= _LONGEST_NAME and (text[0] != "~" or text[:2] == "~/")
