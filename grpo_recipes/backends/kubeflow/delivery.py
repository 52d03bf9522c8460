"""Gets the payload to the pods: on the claim, or in a ConfigMap with the large parts on S3 or prepared in the pod."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpo_recipes.backends.kubeflow.manifest import CLAIM, UNPACKED
from grpo_recipes.backends.remote.archives import pack
from grpo_recipes.backends.remote.aws import aws_errors
from grpo_recipes.backends.remote.launcher import Submission
from grpo_recipes.backends.remote.payload import write_payload
from grpo_recipes.core.errors import InputError
from grpo_recipes.store import s3

if TYPE_CHECKING:
    from grpo_recipes.backends.kubeflow.launcher import Kubeflow

# A ConfigMap holds 1 MiB, its keys included.
LARGEST_ARCHIVE = 2**20 - 1024


def claim_folder(remote_folder: str) -> str:
    return f"grpo-recipes/{remote_folder}"


def inputs_path(settings: "Kubeflow", remote_folder: str, token: str) -> str:
    return f"{CLAIM}/{claim_folder(remote_folder)}/input-{token}" if settings.mount else UNPACKED


def storage_uri(settings: "Kubeflow", submission: Submission) -> str | None:
    return settings.storage and f"{settings.storage.rstrip('/')}/{submission.remote_folder}/{submission.token}"


def deliver(settings: "Kubeflow", submission: Submission) -> bytes | None:
    """Returns the archive for the ConfigMap, if one is needed."""
    storage, inputs = (
        storage_uri(settings, submission),
        inputs_path(settings, submission.remote_folder, submission.token),
    )
    job: dict[str, Any] = {
        "service": "kubeflow",
        "run_folder": f"{CLAIM}/{claim_folder(submission.remote_folder)}/run",
        "storage": storage,
        "storage_endpoint": settings.storage_endpoint,
    }
    payload = write_payload(settings, submission, inputs, job, ["boto3"] if storage else [])
    if settings.mount:
        _copy_to_claim(payload, Path(settings.mount).expanduser(), Path(inputs).relative_to(CLAIM))
        return None
    if storage:
        large = submission.scratch / "large"
        for name in ("model", "train/data", "train/own"):
            if (payload / name).exists():
                (large / name).parent.mkdir(parents=True, exist_ok=True)
                (payload / name).rename(large / name)
        with aws_errors():
            s3.upload(s3.connect(settings.storage_endpoint), large, f"{storage}/input")
    archive = pack(payload, LARGEST_ARCHIVE)
    archive = archive or pack(write_payload(settings, submission, inputs, job, with_data=False), LARGEST_ARCHIVE)
    if not archive:
        raise InputError(
            "The run's local data, model and files exceed the 1 MiB of a ConfigMap. Set backend.storage=s3://BUCKET, "
            "or launch where the claim is mounted and set backend.mount, or lower dataset.train_size."
        )
    return archive


def _copy_to_claim(payload: Path, mount: Path, name: Path) -> None:
    try:
        # The pods may run as another user of the same group, and they write beside the payload.
        for parent in reversed(name.parents[:-1]):
            if not (mount / parent).exists():
                (mount / parent).mkdir()
                (mount / parent).chmod(0o2775)
        shutil.copytree(payload, mount / name, copy_function=shutil.copyfile)
    except OSError as error:
        raise InputError(f"backend.mount={mount}: cannot be written ({error}). Check its space and owner.") from error
