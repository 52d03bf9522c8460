"""The worker, on the simulated GPU: `python -m tests.support.simulated_worker RUN_FOLDER`."""

import os
import sys
from pathlib import Path

from huggingface_hub import constants as hub
from trl.trainer import utils as trl_utils

from grpo_recipes.engine.decoding.loop import Loop
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.worker.__main__ import main
from tests.support import simulated_gpu

WAITS = "waits in a pass:"


def report_waits(one_pass):
    def counted(*arguments):
        before = simulated_gpu.waits.total()
        one_pass(*arguments)
        print(WAITS, simulated_gpu.waits.total() - before, flush=True)

    return counted


if __name__ == "__main__":
    # With these, accelerate would start NCCL even for one process.
    del os.environ["LOCAL_RANK"], os.environ["WORLD_SIZE"]
    hub.HF_HUB_OFFLINE = True  # As on a Slurm node. The variable was read before this process was forked.
    # The output layer then picks out the labelled tokens, as it does for its Triton kernels.
    trl_utils._use_triton = lambda device: device.type == "cuda"
    Loop._one_pass = report_waits(Loop._one_pass)
    with simulated_gpu.installed():
        main(RunFolder(Path(sys.argv[1])))
