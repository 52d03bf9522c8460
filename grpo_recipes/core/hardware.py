"""The machines on which a run will train."""

from dataclasses import dataclass

GB = 2**30


@dataclass(frozen=True)
class Hardware:
    """Where a run will train. `memory_gb` is what one process has. What is None is not checked."""

    processes: int
    nodes: int = 1
    gpu: str | None = None
    memory_gb: float | None = None
    disk_gb: float | None = None

    @property
    def has_bfloat16(self) -> bool:
        return bool(self.gpu) and not any(older in str(self.gpu) for older in ("T4", "V100", "P100", "RTX 20", "GTX"))

    @property
    def world_size(self) -> int:
        return self.processes * self.nodes
