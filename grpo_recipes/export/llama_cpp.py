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
        if not converter and (reason := obstacle(config, tokenizer)) and not (converter := shutil.which(_CONVERTER)):
            raise InputError(
                f"format=gguf: this model needs llama.cpp's own converter, because {reason}. Add converter=FOLDER, "
                "with a checkout of llama.cpp."
            )
        script = Path(converter).expanduser() if converter else None
        script = script / _CONVERTER if script and script.is_dir() else script
        if script and not script.is_file():
            raise InputError(f"converter={converter}: there is no {script}. Name a checkout of llama.cpp.")
        return cls(kind, script, quantizer)

    def write(
        self, file: Path, model: Any, tokenizer: Any, stops: Sequence[int], save_folder: Callable[[Path], None]
    ) -> None:
        """`save_folder` writes the model as transformers keeps it."""
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            first, kind = (Path(scratch, file.name), "f32") if self.quantizer else (file, self.kind)
            if self.converter:
                save_folder(folder := Path(scratch, file.stem))
                _run([sys.executable, self.converter, folder, "--outfile", first, "--outtype", kind], first)
            else:
                write_gguf(first, file.stem, model, tokenizer, stops, kind)
            if self.quantizer:
                _run([self.quantizer, first, file, self.kind.upper()], file)


def _run(command: list[str | Path], result: Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode or not result.exists():
        program = Path(command[command[0] == sys.executable]).name
        raise InputError(f"{program} failed, so nothing was written. Its last lines:", *done.stdout.splitlines()[-5:])
