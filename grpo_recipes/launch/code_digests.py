"""Digests of the person's own code that shapes training, by which a resume notices an edit to it."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.core.finding import Finding
from grpo_recipes.run.imports import imported_names
from grpo_recipes.run.run import Run

_NOT_OWN = {"grpo_recipes", "__main__", *sys.stdlib_module_names}


def code_digests(run: Run) -> dict[str, str]:
    """By module name, so that moving the files is no edit. A dataset's code shows in the fingerprint of its rows."""
    settings = run.to_settings()
    waiting = list(_targets([settings["reward"], settings["tools"], settings["method"]]))
    packages = {target.partition(".")[0] for target in waiting}
    digests: dict[str, str] = {}
    seen: set[str] = set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        file = _own_file(name, packages)
        if not file:
            continue
        source = file.read_bytes()
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):
            digests[name] = _digest(source)
        else:
            digests[name] = _digest(_without_layout(tree))
            waiting += imported_names(tree, name if file.stem == "__init__" else parent)
    return dict(sorted(digests.items()))


def check_code(run: Run) -> Iterator[Finding]:
    stored = run.folder.read_state()["code"]
    edited = [name for name, digest in code_digests(run).items() if name in stored and stored[name] != digest]
    if edited:
        yield Finding(
            f"The code of {', '.join(edited)} was edited since {run.folder.path} last trained, so later steps may not "
            "be comparable with earlier ones. Undo the edit, or use a new folder.",
            topic="code",
        )


def _digest(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]


def _targets(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("_target_"), str):
            yield value["_target_"]
        yield from _targets(list(value.values()))
    elif isinstance(value, list):
        for child in value:
            yield from _targets(child)


def _own_file(module: str, target_packages: set[str]) -> Path | None:
    """Nothing is imported. Installed code counts only in a target's package that was installed from no index."""
    package, *parts = module.split(".")
    if package in _NOT_OWN or not package.isidentifier():
        return None
    spec = importlib.util.find_spec(package)
    if not spec:
        return None
    if parts:
        paths = [Path(folder, *parts) for folder in spec.submodule_search_locations or ()]
        candidates = [file for path in paths for file in (path / "__init__.py", path.with_name(f"{path.name}.py"))]
    else:
        candidates = [Path(spec.origin or ".")]
    file = next(filter(Path.is_file, candidates), None)
    if file and {"site-packages", "dist-packages"} & set(file.parts):
        return file if package in target_packages and _is_from_a_folder_or_url(package) else None
    return file


@functools.cache
def _is_from_a_folder_or_url(package: str) -> bool:
    owners = importlib.metadata.packages_distributions().get(package, ())
    return any(importlib.metadata.distribution(name).read_text("direct_url.json") for name in owners)


def _without_layout(node: object) -> object:
    """Comments and formatting are no edit. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, ast.AST):
        fields = {name: _without_layout(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return type(node).__name__, fields
    return [_without_layout(child) for child in node] if isinstance(node, list) else node
