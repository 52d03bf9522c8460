"""What an export is asked for, and what it gives."""

from dataclasses import dataclass
from pathlib import Path

from grpo_recipes.core.errors import InputError

GGUF_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@dataclass(frozen=True)
class Options:
    stage: str | None = None
    merge: bool = True
    dtype: str | None = None
    format: str = "transformers"
    quantize: str | None = None
    converter: str | None = None
    push: str | None = None
    private: bool = True
    fingerprints: bool = False

    def __post_init__(self) -> None:
        if self.dtype not in (None, *GGUF_TYPES) or (self.dtype and not self.merge):
            raise InputError(f"dtype={self.dtype}: use float32, bfloat16 or float16, and not with merge=false.")
        if self.format not in ("transformers", "gguf"):
            raise InputError(f"format={self.format}: write format=gguf, or leave it out for transformers and vLLM.")
        if self.format != "gguf" and (self.quantize or self.converter):
            raise InputError("quantize and converter are for GGUF files. Add format=gguf.")
        if self.format == "gguf" and (not self.merge or (self.quantize and self.dtype)):
            raise InputError("format=gguf writes one whole model. Leave out merge=false, and dtype beside quantize.")


@dataclass(frozen=True)
class Exported:
    """`pushed_to` has the address and visibility on the Hub. `warnings` say where training made the model worse."""

    folder: Path
    stage: str
    gguf_file: Path | None
    pushed_to: str | None
    warnings: list[str]

    def __str__(self) -> str:
        places = " and ".join(filter(None, [str(self.folder), self.pushed_to]))
        return "\n".join([*self.warnings, f"Exported to {places}", "Its README.md has the commands that serve it."])
