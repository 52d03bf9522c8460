"""Gets the payload to the pods: on the PVC, or in a ConfigMap with the large parts on S3 or prepared in the pod."""

import base64
import shutil
from pathlib import Path

from grpo_recipes.backends.job import JobRecord
from grpo_recipes.backends.kubeflow.manifest import PVC, UNPACKED
from grpo_recipes.backends.kubeflow.settings import KubeflowSettings
from grpo_recipes.backends.remote.archives import pack
from grpo_recipes.backends.remote.bucket import upload_large_parts
from grpo_recipes.backends.remote.submission import Submission
from grpo_recipes.core.errors import InputError

# A ConfigMap holds 1 MiB, its keys included.
LARGEST_ARCHIVE = 2**20 - 1024
_NODE = "grpo_recipes.backends.remote.bucket.BucketNode"


def pvc_folder(remote_folder: str) -> str:
    return f"grpo-recipes/{remote_folder}"


def pods_folder(run_folder: str, token: str) -> str:
    """Where the pods of one job keep their logs, beside its run folder."""
    return f"{run_folder.removesuffix('/run')}/pods-{token}"


def inputs_path(settings: KubeflowSettings, remote_folder: str, token: str) -> str:
    return f"{PVC}/{pvc_folder(remote_folder)}/input-{token}" if settings.mount else UNPACKED


def storage_uri(settings: KubeflowSettings, submission: Submission) -> str | None:
    if not settings.storage:
        return None
    return f"{settings.storage.rstrip('/')}/{submission.remote_folder}/{submission.token}"


def deliver(settings: KubeflowSettings, submission: Submission) -> str | None:
    """Returns the archive for the ConfigMap in base64, if one is needed."""
    storage = storage_uri(settings, submission)
    run_folder = f"{PVC}/{pvc_folder(submission.remote_folder)}/run"
    job: JobRecord = {"run_folder": run_folder, "storage": storage, "storage_endpoint": settings.storage_endpoint}
    job |= {"pods_folder": pods_folder(run_folder, submission.token), "grace_seconds": settings.grace_seconds}
    payload = submission.payload(_NODE, job, ["boto3"] if storage else [])
    if settings.mount:
        inputs = Path(inputs_path(settings, submission.remote_folder, submission.token))
        _copy_to_pvc(payload, Path(settings.mount).expanduser(), inputs.relative_to(PVC))
        return None
    if storage:
        upload_large_parts(payload, storage, settings.storage_endpoint)
    archive = pack(payload, LARGEST_ARCHIVE) or pack(submission.payload(_NODE, job, with_data=False), LARGEST_ARCHIVE)
    if not archive:
        raise InputError(
            "The run's local data, model and files exceed the 1 MiB of a ConfigMap. Set backend.storage=s3://BUCKET, "
            "or launch where the PVC is mounted and set backend.mount, or lower dataset.train_size."
        )
    return base64.b64encode(archive).decode()


def _copy_to_pvc(payload: Path, mount: Path, name: Path) -> None:
    try:
        # The pods may run as another user of the same group, and they write beside the payload.
        for parent in reversed(name.parents[:-1]):
            if not (mount / parent).exists():
                (mount / parent).mkdir()
                (mount / parent).chmod(0o2775)
        shutil.copytree(payload, mount / name, copy_function=shutil.copyfile)
    except OSError as error:
        raise InputError(f"backend.mount={mount}: cannot be written ({error}). Check its space and owner.") from error
