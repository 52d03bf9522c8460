"""Keeps the libraries from fetching compiled kernels from the Hub that nobody asked for."""

import importlib.machinery
import logging
import os
import sys
from collections.abc import Sequence
from types import ModuleType

# Unless this says no, transformers replaces norms, activations and RoPE in every model that is loaded for a GPU.
_SWITCH = "USE_HUB_KERNELS"
# On a CPU with avx512_bf16 this module downloads and loads a kernel as it is imported, and no setting stops it.
# TRL and PEFT import it whenever bitsandbytes is installed, and so may a person's reward.
_BITSANDBYTES_CPU = "bitsandbytes.backends.cpu.ops"


class _LoaderWithoutKernels(importlib.machinery.SourceFileLoader):
    """bitsandbytes falls back on its own code where the package `kernels` cannot be imported."""

    def exec_module(self, module: ModuleType) -> None:
        kernels = sys.modules.get("kernels")
        sys.modules["kernels"] = None  # type: ignore[assignment]
        logger = logging.getLogger(_BITSANDBYTES_CPU)
        logger.disabled = True
        try:
            super().exec_module(module)
        finally:
            logger.disabled = False
            del sys.modules["kernels"]
            if kernels:
                sys.modules["kernels"] = kernels


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _BITSANDBYTES_CPU else None
        if spec and spec.origin:
            spec.loader = _LoaderWithoutKernels(name, spec.origin)
        return spec


def keep_hub_kernels_out() -> None:
    """Also from the models that a person's own stage or reward loads, and from vLLM's."""
    os.environ.setdefault(_SWITCH, "NO")
    sys.meta_path.insert(0, _Finder)


def allow_hub_kernels() -> None:
    os.environ[_SWITCH] = "YES"
