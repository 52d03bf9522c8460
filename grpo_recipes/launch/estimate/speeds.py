"""How fast one process's device is taken to be. docs/results.md has the sources."""

import re
from dataclasses import dataclass

from grpo_recipes.core.hardware import Hardware

# Peak TFLOP/s in 16 bits (dense) and in float32, the memory's GB/s, and whether NVLink joins a node's GPUs.
_GPUS = {
    "T4": (65, 8.1, 300, False),
    "V100": (125, 15.7, 900, True),
    "A10": (125, 31.2, 600, False),
    "A10G": (70, 31.2, 600, False),
    "L4": (121, 30.3, 300, False),
    "L40S": (362, 91.6, 864, False),
    "A100": (312, 19.5, 1555, True),
    "H100": (989, 67, 3350, True),
    "H200": (989, 67, 4800, True),
    "B200": (2250, 75, 7700, True),
}
_STAND_IN = "A100"
# These are guesses: no GPU has been measured.
_SHARE_IN_16_BITS = 0.3
_SHARE_IN_FLOAT32 = 0.6
_SHARE_OF_BANDWIDTH = 0.6
_NVLINK = 100e9
_OTHER_LINK = 5e9
# These are fitted to the steps in docs/results.md.
_CORE_FLOPS = 50e9
_CORE_BANDWIDTH = 5e9
_CORE_GAIN_IN_BFLOAT16 = 1.9


@dataclass(frozen=True)
class Host:
    """The seconds that Python takes for one layer, however small that is."""

    forward: float
    decoding: float
    compiled_decoding: float
    # To gather its weights under ZeRO-3, or to send out its gradients.
    exchange: float
    # Whether the device computes while the host prepares what follows.
    runs_ahead: bool

    def beside(self, own_seconds: float, device_seconds: float) -> float:
        return max(own_seconds, device_seconds) if self.runs_ahead else own_seconds + device_seconds


# From `scripts/benchmark host`.
_GPUS_HOST = Host(forward=0.5e-3, decoding=0.4e-3, compiled_decoding=0.02e-3, exchange=2.5e-3, runs_ahead=True)
# Fitted, like the other figures for a core. Calling oneDNN takes longer than launching a kernel.
_CPUS_HOST = Host(forward=1e-3, decoding=1e-3, compiled_decoding=0.1e-3, exchange=2.5e-3, runs_ahead=False)


@dataclass(frozen=True)
class Speed:
    """Operations, bytes read from memory and bytes exchanged with other processes, each in a second."""

    flops: float
    memory: float
    link: float
    host: Host
    assumption: str


def device_speed(hardware: Hardware, in_bfloat16: bool) -> Speed:
    if not hardware.gpu:
        gain = _CORE_GAIN_IN_BFLOAT16 if in_bfloat16 and hardware.cpu_has_bfloat16 else 1
        flops = _CORE_FLOPS * gain * hardware.cores
        assumption = f"{flops / 1e9:.0f} GFLOP/s for each process, from {hardware.cores:.3g} of the CPU's cores"
        return Speed(flops, _CORE_BANDWIDTH * hardware.cores, _OTHER_LINK, _CPUS_HOST, assumption)
    known = next((word for word in re.findall(r"[A-Z0-9]+", hardware.gpu) if word in _GPUS), None)
    half, full, memory, has_nvlink = _GPUS[known or _STAND_IN]
    teraflops = half * _SHARE_IN_16_BITS if in_bfloat16 else full * _SHARE_IN_FLOAT32
    device = f"each {known}" if known else f"each GPU, which is taken for an {_STAND_IN}"
    return Speed(
        teraflops * 1e12,
        memory * 1e9 * _SHARE_OF_BANDWIDTH,
        _NVLINK if has_nvlink and hardware.nodes == 1 else _OTHER_LINK,
        _GPUS_HOST,
        f"{teraflops:.0f} TFLOP/s for {device} (never compared with a real GPU)",
    )
