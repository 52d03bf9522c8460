"""Reads raw rows from a file, a folder or the Hub. A file's content, not its name, decides how."""

import codecs
import itertools
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.data.files import arrow_rows, sheet_rows
from grpo_recipes.data.files.folder import DATA_FILE, data_files
from grpo_recipes.data.files.json_rows import beginning, json_rows
from grpo_recipes.data.files.records import exchanges
from grpo_recipes.data.files.row import Row
from grpo_recipes.data.files.table_rows import table_rows
from grpo_recipes.data.files.text import find_encoding, open_bytes, open_text, undecodable

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SKIPPED_NAMED = 5


@dataclass
class Source:
    """`known` are the column names by which a table's header is found. `notes` collects what a person should know."""

    path: str | None
    known: Collection[str]
    hub_id: str | None = None
    config: str | None = None
    split: str | None = None
    max_rows: int | None = None
    encoding: str | None = None
    setting: str = "dataset.path"
    sheet: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        name = self.path or self.hub_id
        if not name:
            raise InputError(f"{self.setting} is not set. Name a file, a folder or a Hub dataset.")
        location = Path(name).expanduser()
        may_be_on_hub = _HUB_NAME.fullmatch(name) and not DATA_FILE.search(name) and not location.parent.exists()
        if not self.path or (may_be_on_hub and self.setting == "dataset.path"):
            rows = arrow_rows.hub_rows(name, self.config, self.split, self.max_rows)
        elif location.exists():
            rows = exchanges(row for part in self._parts(location) for row in self._read(part))
        else:
            raise InputError(f"{self.setting}={name}: no such file or folder. The working folder is {Path.cwd()}.")
        count = 0
        for row in itertools.islice(rows, self.max_rows):
            count += 1
            yield row
        if count == self.max_rows:
            self.notes.append(f"only the first {count} rows are read (dataset.max_rows)")

    def _parts(self, location: Path) -> list[Path]:
        if not location.is_dir() or arrow_rows.is_saved_dataset(location):
            return [location]
        files, skipped = (
            [f for f in found if not self.split or self.split in re.split(r"[\W_]", str(f.relative_to(location)))]
            for found in data_files(location)
        )
        others = ", ".join(str(file.relative_to(location)) for file in skipped[:_SKIPPED_NAMED])
        if len(skipped) > _SKIPPED_NAMED:
            others += f" and {len(skipped) - _SKIPPED_NAMED} more"
        if not files:
            of_split = f" of the split {self.split}" if self.split else ""
            hint = f" If {others} is one, name it itself." if others else ""
            raise InputError(
                f"{self.setting}={location}: the folder holds no JSON, CSV, TSV, Parquet or Excel file{of_split}.{hint}"
            )
        if others:
            self.warnings.append(f"These files of {location} are not read: {others}. Rename any table to end in .csv.")
        if len(files) > 1:
            self.notes.append(f"{len(files)} files are read as one dataset, from {files[0].name} to {files[-1].name}")
        return files

    def _read(self, part: Path) -> Iterator[Row]:
        try:
            if part.is_dir():
                yield from arrow_rows.saved_rows(part, self.split)
            else:
                yield from self._file_rows(part)
        except UnicodeError as error:
            if self.encoding:
                raise InputError(f"dataset.encoding={self.encoding} does not fit {part}: {error}.") from error
            raise undecodable(part) from error
        except (OSError, EOFError, ValueError, zlib.error) as error:
            raise InputError(f"{self.setting}: {part} cannot be read: {first_line(error)}") from error

    def _file_rows(self, file: Path) -> Iterator[Row]:
        if not file.is_file():
            raise InputError(f"{self.setting}={file}: a pipe cannot be read twice. Save its content to a file.")
        with open_bytes(file) as raw:
            magic = raw.read(4)
        if magic == b"PAR1":
            yield from arrow_rows.parquet_rows(file)
            return
        if magic in sheet_rows.MAGIC:
            yield from sheet_rows.sheet_rows(file, self.known, self.sheet, self.notes)
            return
        with open_text(file, self._encoding_of(file)) as text:
            start = beginning(text, 4096)
            opens_rows = re.match(r'\{\s*(["}]|$)|\[\s*([{\[\]]|$)', start)
            if opens_rows or (start.startswith(("{", "[")) and ".json" in file.name.lower()):
                yield from json_rows(text, file)
            else:
                yield from table_rows(text, file, self.known)

    def _encoding_of(self, file: Path) -> str:
        try:
            encoding = codecs.lookup(self.encoding).name if self.encoding else find_encoding(file)
        except LookupError:
            raise InputError(f"dataset.encoding={self.encoding}: not an encoding. Try utf-8 or cp1252.") from None
        if encoding != "utf-8" and not self.encoding:
            self.notes.append(f"{file} is not UTF-8 and is read as {encoding}. If that is wrong, set dataset.encoding")
        return encoding
