"""Marks a target's parameter that names a file or a folder, so that a remote job is sent it."""

import typing
from typing import Annotated

_TRAVELS = "sent to remote jobs"
LocalPath = Annotated[str, _TRAVELS]


def holds_local_path(annotation: object) -> bool:
    """Also true of `LocalPath | None` and `list[LocalPath]`."""
    return annotation is _TRAVELS or any(map(holds_local_path, typing.get_args(annotation)))
