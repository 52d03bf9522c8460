"""The sizes of the GPU benchmark, which each of its parts gets as one argument."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    out: str
    work: str
    on_cpu: bool
    layers: int
    # For each process.
    prompts: int
    steps: int
    processes: int

    @property
    def model(self) -> Path:
        """It exists only once the model has passed its check."""
        return Path(self.work, f"{'narrow' if self.on_cpu else 'smollm3'}-{self.layers}")

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Options":
        return cls(**json.loads(text))
