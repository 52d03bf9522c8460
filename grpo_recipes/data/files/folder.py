"""Chooses the files of a folder that hold rows, and says which others there are."""

import re
from pathlib import Path

from grpo_recipes.data.files.text import open_bytes

DATA_FILE = re.compile(r"\.((jsonl?|ndjson|csv|tsv|parquet)(\.gz)?|xls[xm]?|ods)$", re.IGNORECASE)
_ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e|notice|thumbs\.db|desktop\.ini)|~\$", re.IGNORECASE)
_BACKUP = re.compile(r"(\.(bak|orig|old|tmp|ipynb)|~)$", re.IGNORECASE)
_OPENS_ROWS = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"|PAR1')
# Spider and BIRD keep these beside their questions.
_ABOUT_DATABASES = re.compile(r"(tables|tied_append)\.json$|\.sql$")


def data_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files to read, and those that are skipped although they might hold rows."""
    found = (file for file in sorted(folder.rglob("*")) if file.is_file())
    files = [file for file in found if not any(part[0] == "." for part in file.relative_to(folder).parts)]
    databases = [file for file in files if file.suffix == ".sqlite"]
    if databases:
        homes = {file.parent for file in databases if file.parent.name == file.stem} - {folder}
        files = [f for f in files if homes.isdisjoint(f.parents) and not _ABOUT_DATABASES.search(f.name)]
    files = [file for file in files if not _ABOUT_THE_FOLDER.match(file.name) and file not in databases]
    read = {file: bool(DATA_FILE.search(file.name)) or _holds_rows(file) for file in files}
    return [file for file in files if read[file]], [file for file in files if not read[file]]


def _holds_rows(file: Path) -> bool:
    try:
        with open_bytes(file) as raw:
            return not _BACKUP.search(file.name) and bool(_OPENS_ROWS.match(raw.read(256)))
    except (OSError, EOFError):
        return False
