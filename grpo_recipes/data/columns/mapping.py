"""`dataset.columns`: a person's own columns, or paths into them, in the parts that the readers know."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import jmespath

from grpo_recipes.core.errors import InputError, first_line, suggestion
from grpo_recipes.data.columns.tracked import TrackedCells
from grpo_recipes.data.files.row import Cells, column_name
from grpo_recipes.data.parsing.values import BadRow, is_blank, parsed

# The cell for dataset.split_column. No column has this name, since their names have no spaces.
SPLIT_GROUP = "split group"
_PATH = re.compile(r"([^.\[]+)([.\[].+)")
_PLAIN_PATH = re.compile(r"(\.[\w -]+)+")


@dataclass(frozen=True)
class _Path:
    """`inner` is a JMESPath expression into the `column`. A column that has the whole `text` as its name wins."""

    text: str
    column: str
    inner: str | None

    @classmethod
    def of(cls, text: str) -> "_Path":
        found = _PATH.fullmatch(text)
        if not found:
            return cls(text, column_name(text), None)
        inner = found[2]
        if _PLAIN_PATH.fullmatch(inner):
            steps = inner[1:].split(".")
            inner = "".join(f"[{step}]" if re.fullmatch(r"-?\d+", step) else f'."{step}"' for step in steps)
        return cls(text, column_name(found[1]), "@" + inner)

    def source(self, row: Cells) -> str:
        whole = column_name(self.text)
        return whole if whole in row else self.column

    def value(self, row: Cells) -> object:
        cell = dict.get(row, self.source(row))
        if not self.inner or column_name(self.text) in row or is_blank(cell):
            return cell
        try:
            return jmespath.search(self.inner, parsed(cell, f"`{self.column}`"))
        except jmespath.exceptions.ParseError as error:
            raise InputError(
                f"dataset.columns: {self.text} is not a path ({first_line(error)}). Write a.b[0].c"
            ) from None
        except jmespath.exceptions.JMESPathError as error:
            raise BadRow(f"{self.text} cannot be followed: {first_line(error)}") from None


class ColumnMapping:
    """Several columns for one part are joined, and for `options` listed. `replaced` columns make way for them."""

    def __init__(self, columns: Mapping[str, str | list[str]], replaced: Collection[str]) -> None:
        self._paths = {
            role: [_Path.of(text) for text in ([given] if isinstance(given, str) else given)]
            for role, given in columns.items()
        }
        self._replaced = replaced
        self._seen: set[str] = set()
        self._found: set[str] = set()

    @property
    def names(self) -> set[str]:
        return {
            name for paths in self._paths.values() for path in paths for name in (path.column, column_name(path.text))
        }

    def apply(self, row: TrackedCells) -> TrackedCells:
        if not self._paths:
            return row
        self._seen.update(row)
        cells: Cells = {}
        sources: dict[str, tuple[str, ...]] = {}
        for role, paths in self._paths.items():
            values = {path.text: path.value(row) for path in paths}
            self._found.update(p.text for p in paths if values[p.text] is not None or column_name(p.text) in row)
            given = [value for value in values.values() if not is_blank(value)]
            if len(paths) == 1:
                cells[role] = values[paths[0].text]
            elif role == "options":
                cells[role] = given
            else:
                cells[role] = "\n\n".join(map(str, given))
            sources[role] = tuple(path.source(row) for path in paths)
        gone = {*self._replaced, *(name for names in sources.values() for name in names)}
        return TrackedCells({name: cell for name, cell in row.items() if name not in gone} | cells, sources, set())

    def problems(self) -> Iterator[str]:
        for role, paths in self._paths.items():
            for path in paths:
                if not self._seen or path.text in self._found:
                    continue
                setting = "split_column" if role == SPLIT_GROUP else f"columns.{role}"
                if path.inner and path.column in self._seen:
                    yield f"dataset.{setting}={path.text}: no row has a value there. Check its spelling and case."
                else:
                    hint = suggestion(path.column, self._seen)
                    yield f"dataset.{setting}={column_name(path.text)}: no such column. {hint}"
