"""What the SDK's script runs on each node. It starts before any package is installed, so it imports none."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

CHECKPOINTS = "/opt/ml/checkpoints"
INPUTS = "/opt/ml/input/data"
_SDK = f"{INPUTS}/sm_drivers"
_SECONDS_TO_BEGIN_UPLOAD, _SECONDS_TO_END_UPLOAD = 10, 300


def masked_name(name: str) -> str:
    """The SDK logs each variable whose name does not look secret, before it starts this script."""
    return name if re.search("TOKEN|KEY|SECRET|PASSWORD", name) else f"GRPO_RECIPES_{name}_SECRET"


def main() -> int:
    for name, value in list(os.environ.items()):
        masked = re.fullmatch(r"GRPO_RECIPES_(\w+)_SECRET", name)
        if masked:
            os.environ[masked[1]] = value
    status = subprocess.call([sys.executable, f"{_SDK}/scripts/install_requirements.py", "requirements.txt"])
    if status:
        reason = "pip could not install the requirements, and the log says why. Check backend.requirements."
        Path("/opt/ml/output/failure").write_text(reason, encoding="utf-8")
        return status
    restored = _files_not_uploaded()
    status = subprocess.call([sys.executable, f"{_SDK}/distributed_drivers/torchrun_driver.py"])
    _wait_for_uploads(restored)
    return status


def _wait_for_uploads(restored: set[tuple[Path, int]]) -> None:
    """SageMaker copies checkpoints to S3 while the job runs, and does not promise to finish once it has ended."""
    before, last_progress = None, time.monotonic()
    while waiting := _files_not_uploaded() - restored:
        if not before:
            print(f"Waiting for {len(waiting)} checkpoint files to reach S3.", flush=True)
        if waiting != before:
            before, last_progress = waiting, time.monotonic()
        busy = any(Path(f"{file}.sagemaker-uploading").exists() for file, _ in waiting)
        if time.monotonic() - last_progress > (_SECONDS_TO_END_UPLOAD if busy else _SECONDS_TO_BEGIN_UPLOAD):
            print(f"SageMaker has not confirmed the upload of {len(waiting)} checkpoint files.", flush=True)
            return
        time.sleep(0.2)


def _files_not_uploaded() -> set[tuple[Path, int]]:
    files = (file for file in Path(CHECKPOINTS).rglob("*") if ".sagemaker-" not in file.name and file.is_file())
    return {(file, file.stat().st_mtime_ns) for file in files if not Path(f"{file}.sagemaker-uploaded").exists()}


if __name__ == "__main__":
    sys.exit(main())
