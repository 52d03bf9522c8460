"""Triton compiles C at its first kernel, and runtime images bring Triton without a compiler."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path


def triton_can_compile() -> bool:
    """It looks where Triton does."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()


def hide_unusable_triton() -> None:
    """TRL's fused head and torch's `bmm` then take their plain kernels. Both decide as they are imported."""
    if not triton_can_compile():
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
