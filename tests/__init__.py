"""Sets the environment before any library reads it."""

import os
import sys

from tests.support.guard.sitecustomize import collect_garbage_seldom

collect_garbage_seldom()

# Workers inherit these. Only tests with the fixture `downloads` may fetch anything, and they fetch tokenizers.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    WANDB_MODE="disabled",
    DS_ACCELERATOR="cpu",
    GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
    WANDB_ERROR_REPORTING="false",
    OMP_NUM_THREADS="1",
    # Huge pages spare each process that imports torch about a second of page faults.
    GLIBC_TUNABLES="glibc.malloc.hugetlb=1",
)
if not os.environ.get("GRPO_RECIPES_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
