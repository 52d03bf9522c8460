"""Tests and times the package on a GPU, with no network and within a deadline. It uses the wheels of scripts/bundle."""

# Until the bundle is installed there is only the standard library, so nothing here may import more.
import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.gpu import results
from benchmarks.gpu.install import InstallError, install, site_packages
from benchmarks.gpu.options import Options
from benchmarks.gpu.parts import GROUPS, NAMES, TIMED, choose
from benchmarks.gpu.paths import BUNDLE, ROOT
from benchmarks.gpu.schedule import Part, report, run_parts

# For stopping the last part and deleting its files.
_RESERVE_SECONDS = 15
_COUNT_GPUS = "import torch; print(torch.cuda.device_count())"


def main(words: list[str]) -> int:
    arguments = _arguments(words)
    deadline = time.monotonic() + arguments.seconds - _RESERVE_SECONDS
    out, work = arguments.out.resolve(), arguments.work.resolve()
    out.mkdir(parents=True, exist_ok=True)
    work.mkdir(parents=True, exist_ok=True)
    processes = _count_processes(arguments, deadline)
    options = Options(
        str(out), str(work), arguments.on_cpu, arguments.layers, arguments.prompts, arguments.steps, processes
    )
    python, environment = sys.executable, _environment(options.on_cpu)
    if BUNDLE.is_dir():
        started = time.monotonic()
        python = str(install(BUNDLE, work / "venv", deadline))
        sys.path.insert(0, str(site_packages(work / "venv")))
        # DeepSpeed looks for the program ninja, which comes in a wheel.
        environment["PATH"] = f"{site_packages(work / 'venv') / 'bin'}{os.pathsep}{environment['PATH']}"
        report(out, "install", "passed", time.monotonic() - started)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        parts = [
            _part(name, python, options, Path(scratch, name), is_asked_for=bool(arguments.parts))
            for name in choose(arguments.parts, options.model.exists())
        ]
        statuses = run_parts(parts, deadline, out, environment)
    print(f"\n{results.summary(out)}\nThe results and the log are in {out}.")
    late = [name for name, status in statuses.items() if status in ("out of time", "not started")]
    if late:
        print(f"For the rest, run the same command with --parts {' '.join(late)}")
    missed = [part for part in parts if part.name in late and not part.spare]
    return 1 if missed or "failed" in statuses.values() else 0


def _arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/benchmark gpu", description=__doc__)
    names = [*NAMES, *GROUPS]
    parser.add_argument("--parts", nargs="+", choices=names, metavar="PART", help=f"of {', '.join(names)}")
    parser.add_argument("--seconds", type=int, default=540, help="the time for all of it (default: 540)")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/gpu", help="for the results (default: runs/gpu)")
    parser.add_argument("--work", type=Path, default=ROOT / "runs/gpu-work", help="keeps the packages and the model")
    parser.add_argument("--layers", type=int, default=36, help="the model's layers (default: all 36)")
    parser.add_argument("--prompts", type=int, default=16, help="in a step, for each process (default: 16)")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one to warm up (default: 3)")
    parser.add_argument("--processes", type=int, help="default: one for each GPU")
    parser.add_argument("--on-cpu", action="store_true", help="use the CPU and a narrow model, to try the command")
    arguments = parser.parse_args(words)
    least = {"seconds": 2 * _RESERVE_SECONDS, "layers": 2, "prompts": 1, "steps": 1, "processes": 1}
    for name, value in least.items():
        given = getattr(arguments, name)
        if given is not None and given < value:
            parser.error(f"--{name} must be {value} or more")
    return arguments


def _count_processes(arguments: argparse.Namespace, deadline: float) -> int:
    """Asks in a process of its own, since a broken driver can hang."""
    command, seconds = [sys.executable, "-c", _COUNT_GPUS], deadline - time.monotonic()
    try:
        asked = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        sys.exit("error: the time ran out while torch looked for GPUs. See whether nvidia-smi answers.")
    if asked.returncode:
        sys.exit(f"error: {sys.executable} cannot import torch. Name a Python that can in the variable PYTHON.")
    if arguments.on_cpu:
        return arguments.processes or 1
    gpus = int(asked.stdout.split()[-1])
    if not gpus:
        sys.exit("error: torch finds no GPU. To try the command on a CPU, run `scripts/benchmark rehearse`.")
    return arguments.processes or gpus


def _environment(on_cpu: bool) -> dict[str, str]:
    environment = dict(os.environ, HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", PYTHONUNBUFFERED="1")
    # Without it, transformers asks for the package `kernels`, which the bundle lacks.
    environment["USE_HUB_KERNELS"] = "NO"
    # The machine's own plugins may not suit the bundle's pytest.
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # Every process would compile the libraries again.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment | ({"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {"GRPO_RECIPES_TEST_GPU": "1"})


def _part(name: str, python: str, options: Options, scratch: Path, is_asked_for: bool) -> Part:
    if name == "tests":
        chosen = ["-m", "not gpu", "-k", "test_on_device"] if options.on_cpu else ["-m", "gpu"]
        pytest = ["pytest", "-v", "--tb=short", "-p", "pytest_timeout", f"--basetemp={scratch}", "tests/gpu"]
        return Part(name, [python, "-m", *pytest, *chosen], scratch)
    if name == "model":
        return Part(name, [python, "-m", "benchmarks.gpu.model", options.to_json()], scratch)
    command = [python, "-m", "benchmarks.gpu.timing", name, options.to_json(), str(scratch)]
    return Part(name, command, scratch, spare=TIMED[name].spare and not is_asked_for)


if __name__ == "__main__":
    # As an exception, it ends the part that is running and deletes its files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except InstallError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. The results of the finished parts are kept.")
