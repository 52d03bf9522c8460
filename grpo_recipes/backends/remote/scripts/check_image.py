"""Checks a job's image before anything is installed. It runs on whatever Python is there, so it imports no library."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

_OLDEST_TORCH = (2, 10)
_FIX = "Set backend.image to another, such as pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime."
# What torch was built against. NVIDIA's other packages, such as nvidia-ml-py, must stay free, as we and vLLM pin some.
_CUDA = "cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx"
_FROZEN = re.compile(rf"torch(vision)?|(pytorch-)?triton(-rocm)?|cuda-toolkit|nvidia-({_CUDA})(-cu\d+)?")


class Needs(NamedTuple):
    """The releases of torch that the engine is built for, if it minds, and the settings that need Triton."""

    torch_versions: Sequence[str]
    triton_users: Sequence[str]


def torch_problems(version: str, needs: Needs) -> Iterator[str]:
    """Each continues a sentence that names the image."""
    release = version.split(".")[:2]
    if tuple(map(int, release)) < _OLDEST_TORCH:
        yield f"has torch {version}, and a job needs {_OLDEST_TORCH[0]}.{_OLDEST_TORCH[1]} or later. {_FIX}"
    elif needs.torch_versions and ".".join(release) not in needs.torch_versions:
        wanted = " or ".join(needs.torch_versions)
        yield f"has torch {version}, and this run's rollout needs {wanted}. {_FIX} Or use rollout=transformers."


def _frozen_packages() -> dict[str, str]:
    frozen: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        if _FROZEN.fullmatch(name):
            frozen.setdefault(name, package.version)
    return frozen


def _triton_can_build(scratch: Path) -> bool:
    """Before its first kernel, Triton builds a Python extension in this way."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or "clang"
    headers = sysconfig.get_path("include", "posix_prefix")
    command = [compiler, "-shared", "-fPIC", f"-I{headers}", "-xc", "-", "-o", str(scratch / "trial.so")]
    try:
        return subprocess.run(command, input=b"#include <Python.h>\n", capture_output=True).returncode == 0
    except OSError:
        return False


def _problems(needs: Needs, frozen: dict[str, str], scratch: Path, installs: bool) -> Iterator[str]:
    if sys.version_info < (3, 11):  # noqa: UP036
        yield f"has no Python 3.11 or later. {_FIX}"
    elif "torch" not in frozen:
        yield f"has no torch. {_FIX}"
    elif installs and not importlib.util.find_spec("pip"):
        yield f"has no pip. {_FIX}"
    else:
        yield from torch_problems(frozen["torch"], needs)
    if needs.triton_users and not _triton_can_build(scratch):
        yield f"has no C compiler with Python's headers, which Triton needs for {needs.triton_users[0]}. {_FIX}"


def main(code: Path, scratch: Path) -> None:
    job = json.loads((code / "job.json").read_bytes())
    frozen = _frozen_packages()
    installs = (code / "requirements.txt").exists()
    problem = next(_problems(Needs(*job["image_needs"]), frozen, scratch, installs), None)
    if problem:
        reason = f"the image {problem}"
        if job.get("python_fix"):  # The backend has no image to choose.
            reason = f"the nodes' Python ({sys.executable}) {problem.replace(_FIX, job['python_fix'])}"
        print(f"grpo-recipes:{job['token']} failure {json.dumps({'reason': reason})}")
        sys.exit(1)
    (scratch / "image.txt").write_text("".join(f"{name}=={version}\n" for name, version in frozen.items()))


if __name__ == "__main__":
    main(Path(__file__).parent, Path(sys.argv[1]))
