"""`export format=gguf`: decides who writes the file, and runs the person's own llama.cpp where that is needed."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import LlamaFileType

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.export.gguf_file import WRITTEN_TYPES, obstacle, write_gguf

_CONVERTER = "convert_hf_to_gguf.py"
_TYPES = ["f32", *(kind.name.removeprefix("MOSTLY_").lower() for kind in LlamaFileType if "MOSTLY_" in kind.name)]


@dataclass(frozen=True)
class GgufMaker:
    kind: str
    converter: Path | None
    quantizer: str | None

    @classmethod
    def choose(cls, kind: str, converter: str | None, config: Any, tokenizer: Any) -> "GgufMaker":
        """Refuses before any weights are loaded."""
        if kind not in _TYPES:
            raise InputError(f"quantize={kind}: GGUF has no such type. {suggestion(kind, _TYPES)}")
        quantizer = None if kind in WRITTEN_TYPES else shutil.which("llama-quantize")
        if not (quantizer or kind in WRITTEN_TYPES):
            raise InputError(
                f"quantize={kind} needs llama.cpp's llama-quantize on the PATH. Install llama.cpp, or choose from "
                f"{', '.join(WRITTEN_TYPES)}."
            )
        converter = converter or _converter_if_needed(config, tokenizer)
        return cls(kind, _script_in(converter) if converter else None, quantizer)

    def write(
        self, file: Path, model: Any, tokenizer: Any, stops: Sequence[int], save_folder: Callable[[Path], None]
    ) -> None:
        """`save_folder` writes the model as transformers keeps it."""
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            first = Path(scratch, file.name) if self.quantizer else file
            kind = "f32" if self.quantizer else self.kind
            if self.converter:
                folder = Path(scratch, file.stem)
                save_folder(folder)
                _run([sys.executable, self.converter, folder, "--outfile", first, "--outtype", kind], first)
            else:
                write_gguf(first, file.stem, model, tokenizer, stops, kind)
            if self.quantizer:
                _run([self.quantizer, first, file, self.kind.upper()], file)


def _converter_if_needed(config: Any, tokenizer: Any) -> str | None:
    reason = obstacle(config, tokenizer)
    if not reason:
        return None
    converter = shutil.which(_CONVERTER)
    if not converter:
        raise InputError(
            f"format=gguf: this model needs llama.cpp's own converter, because {reason}. Add converter=FOLDER, "
            "with a checkout of llama.cpp."
        )
    return converter


def _script_in(converter: str) -> Path:
    script = Path(converter).expanduser()
    if script.is_dir():
        script /= _CONVERTER
    if not script.is_file():
        raise InputError(f"converter={converter}: there is no {script}. Name a checkout of llama.cpp.")
    return script


def _run(command: list[str | Path], result: Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode or not result.exists():
        program = Path(command[1] if command[0] == sys.executable else command[0]).name
        raise InputError(f"{program} failed, so nothing was written. Its last lines:", *done.stdout.splitlines()[-5:])
