"""The machines on which a run will train."""

import re
from dataclasses import dataclass
from typing import Literal

GB = 2**30
# The device that trains, if it has instructions for bfloat16.
Bfloat16Device = Literal["gpu", "cpu"] | None
_AMPERE = 8
# For a backend that knows only the GPU's name.
_BEFORE_AMPERE = re.compile(r"\b(K80|M60|P40?|P100|V100S?|T4G?|T\d{3,4}|GTX|TITAN|RTX 20[678]0|Quadro)\b")


@dataclass(frozen=True)
class Price:
    """Of one node. `source` is shown with the cost."""

    dollars_per_hour: float
    source: str = "the backend's price"


@dataclass(frozen=True)
class Hardware:
    """Where a run will train. `memory_gb` is what one process has. What is None is not checked."""

    processes: int
    nodes: int = 1
    gpu: str | None = None
    memory_gb: float | None = None
    disk_gb: float | None = None
    compute_capability: int | None = None
    price: Price | None = None
    # When the service ends a job.
    max_hours: float | None = None
    # What one process has, where it trains on the CPU.
    cores: float = 2
    cpu_has_bfloat16: bool = False

    @property
    def has_bfloat16(self) -> bool:
        if self.compute_capability:
            return self.compute_capability >= _AMPERE
        return bool(self.gpu and not _BEFORE_AMPERE.search(self.gpu))

    @property
    def bfloat16_device(self) -> Bfloat16Device:
        if self.has_bfloat16:
            return "gpu"
        return "cpu" if self.cpu_has_bfloat16 and not self.gpu else None

    @property
    def dollars_per_hour(self) -> float | None:
        return self.price.dollars_per_hour * self.nodes if self.price else None

    @property
    def world_size(self) -> int:
        return self.processes * self.nodes
