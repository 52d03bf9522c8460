"""Runs the GPU tests that need no network, and then times us against the other ways to generate, within ten minutes."""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import torch

_ROOT = Path(__file__).parent.parent
_TESTS = "tests/gpu/test_on_device.py"
# What is still running when the time is up gets so long to end.
_GRACE_SECONDS = 10


def main() -> int:
    parser = argparse.ArgumentParser("scripts/benchmark gpu", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="the time for all of it (default: 600)")
    parser.add_argument("--layers", default="36", help="layers of the random model (default: all 36)")
    parser.add_argument("--prompts", type=int, default=16, help="prompts in a step (default: 16)")
    parser.add_argument("--on-cpu", action="store_true", help="rehearse the command on a machine with no GPU")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds - 2 * _GRACE_SECONDS
    if not (options.on_cpu or torch.cuda.is_available()):
        sys.exit(f"error: torch {torch.__version__} finds no GPU. Install a build for CUDA, or add --on-cpu.")
    print("CPU" if options.on_cpu else torch.cuda.get_device_name(), f"with torch {torch.__version__}", flush=True)

    has_vllm = importlib.util.find_spec("vllm") and not options.on_cpu
    print("" if has_vllm else "vLLM is left out, since it is not installed or there is no GPU.\n", end="", flush=True)
    # Compiling takes longest, so it comes last.
    paths = ["false", "auto", "batching", *["vllm"] * bool(has_vllm), "compiled"]
    tests = ["pytest", "-q", "-m", "not gpu" if options.on_cpu else "gpu", _TESTS]
    timings = ["benchmarks.step_time", "--no-download", "--layers", options.layers, "--workloads", "main"]
    timings += ["--prompts", str(options.prompts), "--warmup", "1", "--steps", "2", "--paths", *paths]
    timings += ["--set", "backend.processes=1"]
    statuses = [_run(command, deadline) for command in (tests, timings)]
    return 1 if any(statuses) else 0


def _run(command: list[str], deadline: float) -> int:
    environment = os.environ | {"GRPO_RECIPES_TEST_GPU": "1", "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    with subprocess.Popen([sys.executable, "-m", *command], cwd=_ROOT, env=environment) as process:
        try:
            return process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            print(f"The time is up, and {command[0]} has not finished. Raise --seconds, or lower --layers.", flush=True)
            # With its workers gone and an interrupt, the benchmark deletes its model before it ends.
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.send_signal(signal.SIGINT)
            try:
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
            return 1


if __name__ == "__main__":
    sys.exit(main())
