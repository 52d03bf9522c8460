"""Reads the energy counter of this process's device: NVML's on a GPU, RAPL's on a CPU."""

import functools
from collections.abc import Callable
from pathlib import Path

RAPL = Path("/sys/class/powercap")


@functools.cache
def energy_counter() -> Callable[[], float] | None:
    """A function that gives the joules used so far, or None where the device does not tell."""
    import torch

    try:
        counter = _of_gpu(torch.cuda.current_device()) if torch.cuda.is_available() else _of_cpu()
        counter()
    except Exception:  # No library, no such counter, or no permission to read it.
        return None
    return counter


def _of_gpu(device: int) -> Callable[[], float]:
    import pynvml
    import torch

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
    return lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3


def _of_cpu() -> Callable[[], float]:
    # A name with a second colon is a part of a package, and is counted in it.
    files = [file for file in RAPL.glob("intel-rapl:*/energy_uj") if file.parent.name.count(":") == 1]
    if not files:
        raise FileNotFoundError(RAPL)
    return lambda: sum(int(file.read_text()) for file in files) / 1e6
