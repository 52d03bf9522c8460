"""A row that notes which of its cells are read, so that no column is lost in silence."""

from collections.abc import Collection
from typing import Any

from grpo_recipes.data.files.row import Cells


class TrackedCells(dict[str, object]):
    """`sources` has the file's own columns for each cell that was made from others."""

    __slots__ = ("read", "sources")

    def __init__(self, cells: Cells, sources: dict[str, tuple[str, ...]], read: set[str]) -> None:
        super().__init__(cells)
        self.sources = sources
        self.read = read

    def __getitem__(self, name: str) -> object:
        self.read.add(name)
        return dict.__getitem__(self, name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return dict.get(self, name, default)

    def __or__(self, other: Any) -> "TrackedCells":  # type: ignore[override]
        return TrackedCells({**self, **other}, self.sources, self.read)

    def without(self, names: Collection[str]) -> "TrackedCells":
        return TrackedCells({name: cell for name, cell in self.items() if name not in names}, self.sources, self.read)

    def sources_of(self, name: str) -> tuple[str, ...]:
        return self.sources.get(name, (name,))

    def moved(self, old: Collection[str], new: Cells) -> "TrackedCells":
        """The row with the `new` cells in place of the `old` ones that they were made from."""
        made_from = tuple(source for name in self if name in old for source in self.sources_of(name))
        kept = {name: cell for name, cell in self.items() if name not in old}
        return TrackedCells(kept | new, self.sources | dict.fromkeys(new, made_from), set())
