"""Fetches on the login node what a job would fetch for itself, since compute nodes often have no internet."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.rewards import reward_model
from grpo_recipes.run.run import Run
from grpo_recipes.store.state import models_in
from grpo_recipes.system.secrets import redact

# Copies of the weights for other libraries, which can be several times the size of the model.
_OTHER_FORMATS = ("original/*", "onnx/*", "*.onnx", "*.gguf", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.mlmodel")
_PICKLES = ("*.bin", "*.pt", "*.pth")
_PIP_LINES = 5


def download_models(run: Run) -> None:
    from huggingface_hub import snapshot_download

    for name, revision in _hub_models(run):
        print(f"Downloading {name} for the compute nodes.", file=sys.stderr, flush=True)
        try:
            folder = snapshot_download(name, revision=revision, ignore_patterns=[*_OTHER_FORMATS, *_PICKLES])
            if not any(Path(folder).glob("*.safetensors")):
                snapshot_download(name, revision=revision, ignore_patterns=list(_OTHER_FORMATS))
        except Exception as error:  # The Hub's clients raise many unrelated types for the same few causes.
            raise InputError(
                f"{name} cannot be downloaded ({first_line(error)}). Check the connection and the room in HF_HOME. "
                "If the compute nodes reach the Hub, set backend.offline=false."
            ) from error


def install(folder: Path, python: str, requirements: Sequence[str], variables: Mapping[str, str]) -> None:
    """Into a virtual environment of the job's own, on top of the packages that `python` has."""
    listed = folder / "code/requirements.txt"
    listed.write_text("".join(f"{line}\n" for line in requirements), encoding="utf-8")
    print(f"Installing {', '.join(requirements)} for the compute nodes.", file=sys.stderr, flush=True)
    done = subprocess.run(
        ["bash", folder / "code/start.sh", "bash", folder / "code/install.sh", folder / "venv"],
        env={**os.environ, **variables, "GRPO_RECIPES_PYTHON": python},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise InputError("\n".join(["backend.requirements:", *redact(done.stdout).splitlines()[-_PIP_LINES:]]))


def _hub_models(run: Run) -> Iterator[tuple[str, str | None]]:
    for model in models_in(run.folder.read_state()).values():
        if model["revision"]:
            yield model["base"], model["revision"]
    for term in run.reward.terms.values():
        if term.target.startswith(reward_model.__name__) and not Path(term.options["model"]).expanduser().exists():
            yield term.options["model"], term.options.get("revision")
