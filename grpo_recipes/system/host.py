"""What this process may use of its machine, and what it hands to the Python processes that it starts."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# With one of these, the person has said how OpenMP's threads are to wait.
OWN_WAITING = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_has_bfloat16() -> bool:
    """Without such instructions, bfloat16 is slower than float32."""
    import torch

    return torch.cpu._is_avx512_bf16_supported() or cpu_has_amx()


def cpu_has_amx() -> bool:
    import torch

    # The public `get_capabilities` is missing from torch 2.10.
    return torch.cpu._is_amx_tile_supported()


def import_path() -> str:
    """As PYTHONPATH, it lets a child import what this process can, from any working folder."""
    return os.pathsep.join(os.path.abspath(entry) for entry in sys.path)


@contextmanager
def temporary_environment(**variables: str | None) -> Iterator[None]:
    """None unsets a variable. Whatever the block itself sets is undone too."""
    before = dict(os.environ)
    try:
        _set_environment(before | variables)
        yield
    finally:
        _set_environment(before)


def _set_environment(wanted: Mapping[str, str | None]) -> None:
    for name in os.environ.keys() | wanted.keys():
        value = wanted.get(name)
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
