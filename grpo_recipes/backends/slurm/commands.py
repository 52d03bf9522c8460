"""Runs Slurm's commands, and puts their errors in words that name the fix."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from grpo_recipes.core.errors import InputError, ServiceError

_TIMEOUT_SECONDS = 180
_UNANSWERED = re.compile("Unable to contact|timed out|Zero Bytes|try again|Connection refused|Communication connection")


def slurm(*command: str, environment: Mapping[str, str] | None = None, script: str = "") -> str:
    """Returns what it printed. A refusal is an InputError, and a controller that does not answer a ServiceError."""
    if not shutil.which(command[0]):
        raise InputError(f"backend=slurm needs {command[0]}, which is not on the PATH. Run this on a login node.")
    # The person's defaults for these programs could hide the job.
    given = os.environ if environment is None else environment
    variables = {name: value for name, value in given.items() if not name.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))}
    try:
        done = subprocess.run(
            command, env=variables, input=script, capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ServiceError(f"Slurm did not answer {command[0]} in {_TIMEOUT_SECONDS} s. Try again later.") from None
    if not done.returncode:
        return done.stdout
    said = "; ".join(re.sub(r"^\w+: error: ", "", line) for line in done.stderr.strip().splitlines()).rstrip(".")
    if _UNANSWERED.search(said):
        raise ServiceError(f"Slurm's controller did not answer ({said}). Try again later.")
    raise InputError(f"Slurm refuses {command[0]}: {said}.")
