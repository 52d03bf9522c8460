"""Digests of the person's own code that shapes training, by which a resume notices an edit to it."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from grpo_recipes.core.finding import Finding
from grpo_recipes.run.run import Run

_NOT_OWN = {"grpo_recipes", "__main__", *sys.stdlib_module_names}


def code_digests(run: Run) -> dict[str, str]:
    """By module name, so that moving the files is no edit. A dataset's code shows in the fingerprint of its rows."""
    settings = run.to_settings()
    targets = list(_targets([settings["reward"], settings["tools"], settings["method"]]))
    packages = {target.partition(".")[0] for target in targets}
    digests, seen, waiting = {}, set(), targets
    while waiting:
        if not (name := waiting.pop()) or name in seen:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        if file := _own_file(name, packages):
            content: object = (source := file.read_bytes())
            with suppress(SyntaxError, ValueError):
                content = _without_layout(tree := ast.parse(source))
                waiting += _imports(tree, name if file.stem == "__init__" else parent)
            digests[name] = hashlib.sha256(ascii(content).encode()).hexdigest()[:16]
    return dict(sorted(digests.items()))


def check_code(run: Run) -> Iterator[Finding]:
    """A run that recorded no digests goes on."""
    stored, now = run.folder.read_state().get("code", {}), code_digests(run)
    if edited := [name for name in now if stored.get(name, now[name]) != now[name]]:
        yield Finding(
            f"The code of {', '.join(edited)} was edited since {run.folder.path} last trained, so later steps may not "
            "be comparable with earlier ones. Undo the edit, or use a new folder.",
            topic="code",
        )


def _targets(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from [value["_target_"]] if isinstance(value.get("_target_"), str) else []
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from _targets(child)


def _own_file(module: str, target_packages: set[str]) -> Path | None:
    """Nothing is imported. Installed code counts only in a target's package that was installed from no index."""
    package, *parts = module.split(".")
    if package in _NOT_OWN or not package.isidentifier() or not (spec := importlib.util.find_spec(package)):
        return None
    paths = [Path(folder, *parts) for folder in spec.submodule_search_locations or ()]
    files = [file for path in paths for file in (path / "__init__.py", path.with_name(f"{path.name}.py"))]
    file = next(filter(Path.is_file, files if parts else [Path(spec.origin or ".")]), None)
    if file and {"site-packages", "dist-packages"} & set(file.parts):
        return file if package in target_packages and _is_from_a_folder_or_url(package) else None
    return file


@functools.cache
def _is_from_a_folder_or_url(package: str) -> bool:
    owners = importlib.metadata.packages_distributions().get(package, ())
    return any(importlib.metadata.distribution(name).read_text("direct_url.json") for name in owners)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import that leads out of its package.
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _without_layout(node: object) -> object:
    """Comments and formatting are no edit. Empty fields are left out, since each version of Python adds some."""
    if isinstance(node, ast.AST):
        fields = {name: _without_layout(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return type(node).__name__, fields
    return [_without_layout(child) for child in node] if isinstance(node, list) else node
