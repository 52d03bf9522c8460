"""Keeps standard output for a verb's records."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TextIO


@contextmanager
def reserved_output() -> Iterator[TextIO]:
    """Yields standard output. Meanwhile all else that is printed, also by C code or a child, goes to standard error."""
    stream = sys.stdout
    is_collected_in_python = stream is not sys.__stdout__
    with redirect_stdout(sys.stderr):
        if is_collected_in_python:
            yield stream
            return
        stream.flush()
        with open(os.dup(1), "w", encoding="utf-8") as records:
            os.dup2(2, 1)
            try:
                yield records
            finally:
                stream.flush()
                os.dup2(records.fileno(), 1)
