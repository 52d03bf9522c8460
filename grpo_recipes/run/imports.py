"""What a person's module imports, found without running it."""

import ast
import importlib.util
from collections.abc import Iterator
from contextlib import suppress


def imported_names(tree: ast.Module, package: str = "") -> Iterator[str]:
    """Whole dotted names, whose last part need not be a module. Relative imports count only within a `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import that leads out of its package.
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
