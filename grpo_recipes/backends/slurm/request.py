"""What sbatch is given: its options, the job's script and its environment."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from grpo_recipes.backends.remote.submission import node_command
from grpo_recipes.backends.slurm.settings import SlurmSettings
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.store.events import marker
from grpo_recipes.system.secrets import looks_secret

LOG = "slurm.log"
# A launch from inside another job would hand these on, and they would contradict the new job's.
_OF_ANOTHER_JOB = re.compile(r"(SLURM|SRUN)_(?!CONF|JWT)")


def options(settings: SlurmSettings, hardware: Hardware, name: str, folder: Path) -> list[str]:
    """They are arguments and not #SBATCH lines, which the person's SBATCH_ variables would override."""
    gpus = ":".join(filter(None, ["gpu", settings.gpu_type, str(settings.gpus)]))
    further = {key.replace("_", "-"): value for key, value in settings.sbatch.items()}
    chosen = {
        "job-name": name,
        "partition": settings.partition,
        "account": settings.account,
        "time": settings.time,
        "nodes": hardware.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": settings.cpus,
        "mem": None if any(key.startswith("mem-per-") for key in further) else settings.memory,
        "gres": gpus if settings.gpus and not any(key.startswith("gpus") for key in further) else None,
        "signal": f"B:USR1@{settings.grace_seconds}",
        "requeue" if settings.max_restarts else "no-requeue": True,
        "output": str(folder / LOG).replace("%", "%%"),
        "open-mode": "append",
        "export": "ALL",
        **further,
    }
    given = {key: value for key, value in chosen.items() if value is not None and value is not False}
    return [f"--{key}" if value is True else f"--{key}={value}" for key, value in given.items()]


def script(settings: SlurmSettings, hardware: Hardware, token: str, folder: Path, python: str) -> str:
    plain = settings.job_environment(reveal=False)
    variables = {name: value for name, value in plain.items() if name not in settings.plain_secrets}
    # A preemption's SIGTERM reaches torchrun too, which would kill the workers after 30 seconds.
    variables = {"PET_SIGNALS_TO_HANDLE": "SIGINT,SIGHUP,SIGQUIT", **_hub_variables(settings), **variables}
    command = [*_hiding_gpus(settings), *node_command(hardware, folder, rendezvous=None)]
    own = {"folder": str(folder), "marker": marker(token), "python": python}
    lines = [
        "#!/bin/bash",
        *(f"grpo_{name}={shlex.quote(value)}" for name, value in own.items()),
        'source "$grpo_folder/code/slurm.sh" || exit',
        "grpo_begin",
        *(shlex.join(["export", f"{name}={value}"]) for name, value in variables.items()),
        *(shlex.join(["grpo_read_secret", name, os.path.expanduser(file)]) for name, file in settings.secrets.items()),
        *(shlex.join(["grpo_set_up", line]) for line in settings.setup),
        shlex.join(["grpo_train", str(settings.max_restarts), *command]),
    ]
    return "".join(f"{line}\n" for line in lines)


def environment(plain_secrets: Sequence[str]) -> dict[str, str]:
    """The launch's own, with its loaded modules. Slurm stores it, so secrets stay out unless they are named."""
    is_in_a_job = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if name in plain_secrets or not (looks_secret(name, value) or (is_in_a_job and _OF_ANOTHER_JOB.match(name)))
    }


def _hiding_gpus(settings: SlurmSettings) -> list[str]:
    """Without cgroups for devices, a job that asked for no GPU sees all of them. srun would unset the variable."""
    has_gres = "gpu" in str(settings.sbatch.get("gres"))
    if settings.gpus or has_gres or any(name.startswith("gpus") for name in settings.sbatch):
        return []
    return ["env", f"CUDA_VISIBLE_DEVICES={settings.env.get('CUDA_VISIBLE_DEVICES', '')}"]


def _hub_variables(settings: SlurmSettings) -> dict[str, str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    return {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.path.abspath(HF_HUB_CACHE)} if settings.offline else {}
