"""Mark a target's parameter that names a file, a folder or a module, so that a remote job is sent it."""

import typing
from typing import Annotated

LocalPath = Annotated[str, "a file or a folder of this machine"]
ModuleName = Annotated[str, "may be a module's import path"]
Command = Annotated[list[str], "a program and its arguments"]


def holds(annotation: object, marker: object) -> bool:
    """Also true of `marker | None` and `list[marker]`."""
    return annotation == marker or any(holds(part, marker) for part in typing.get_args(annotation))
