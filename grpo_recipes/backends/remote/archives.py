"""Packs and unpacks tar archives."""

import io
import shutil
import tarfile
from pathlib import Path

from grpo_recipes.core.errors import ServiceError, first_line
from grpo_recipes.store.files import inside


def pack(folder: Path, limit: int) -> bytes | None:
    """The folder as .tar.xz, or None as soon as that exceeds the limit."""
    packed = _Capped(limit)
    try:
        with tarfile.open(fileobj=packed, mode="w:xz", dereference=True) as archive:
            for file in sorted(path for path in folder.rglob("*") if path.is_file()):
                entry = tarfile.TarInfo(str(file.relative_to(folder)))
                entry.size = file.stat().st_size
                with file.open("rb") as content:
                    archive.addfile(entry, content)
    except OverflowError:
        return None
    return packed.getvalue()


def unpack(archive: Path, folder: Path) -> None:
    """Takes regular files only, and none of their owners or modes."""
    try:
        with tarfile.open(archive, "r|*") as entries:
            for entry in entries:
                target = inside(folder, entry.name)
                content = entries.extractfile(entry) if entry.isfile() else None
                if content:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError) as error:
        raise ServiceError(f"The job's archive is damaged ({first_line(error)}). Try `fetch` again.") from error


class _Capped(io.BytesIO):
    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def write(self, data: bytes) -> int:  # type: ignore[override]
        if self.tell() + len(data) > self._limit:
            raise OverflowError
        return super().write(data)
