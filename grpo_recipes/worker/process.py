"""A worker's life: join the other ranks, do the run's task, record how it ended."""

import datetime
import gc
import os
import resource
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch

from grpo_recipes.config.targets import locate
from grpo_recipes.engine.triton import asks_for_hub_kernels
from grpo_recipes.run.run import Run
from grpo_recipes.sandbox.runner import working_kind
from grpo_recipes.store.events import announce
from grpo_recipes.store.state import RunState
from grpo_recipes.store.status import CONNECTING, Status
from grpo_recipes.store.versions import installed_versions
from grpo_recipes.system import ranks
from grpo_recipes.system.busy_cores import yielding_to_other_programs
from grpo_recipes.system.cuda import gpu_required
from grpo_recipes.system.hub_kernels import allow_hub_kernels
from grpo_recipes.system.signals import Interrupted
from grpo_recipes.worker.tracking import tracking


@contextmanager
def process_group(run: Run, state: RunState) -> Iterator[None]:
    gc.disable()  # Until `work` has imported the libraries.
    announce("state", {"last_phase": CONNECTING})
    if state.get("planned_gpu"):
        with gpu_required("an image that has one, and check that the job gets a GPU for each process"):
            # A kernel must run, since torch also lists a GPU that it has no code for.
            torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add(1).item()
    uses_deepspeed = state["task"] == "train" and run.strategy.deepspeed is not None
    join_ranks(uses_deepspeed, datetime.timedelta(seconds=run.trainer.get("ddp_timeout", 1800)))
    yield
    ranks.barrier()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def work(run: Run, on_saved: Callable[[], None] = lambda: None) -> None:
    from grpo_recipes.evaluation.evaluator import Evaluator
    from grpo_recipes.worker.evaluate import evaluate
    from grpo_recipes.worker.train import train

    # The libraries' objects live for good, and collecting among them would take a quarter of the start-up.
    gc.freeze()
    gc.enable()
    state = run.folder.read_state()
    status = Status(run.folder)
    status.on_saved = on_saved
    ranks.barrier()
    status.update(
        status="running",
        reason=None,
        phase="loading the model",
        processes=ranks.world_size(),
        device=_device_name(),
        versions=state["versions"] | installed_versions(),
    )
    for name, term in run.reward.terms.items():
        # A reward can say why it will give no value on this machine.
        why_off = getattr(locate(term.target, f"reward.terms.{name}"), "why_off", None)
        status.warn(why_off(run) if why_off and term.weight else None)
    status.update(sandbox=working_kind(run.sandbox.kind) if run.runs_code else None)
    with tracking(run, status), nullcontext() if torch.cuda.is_available() else yielding_to_other_programs():
        evaluator = Evaluator(run, run.build_scorer())
        # The rewards' models are loaded by now, and the setting is not about them.
        if asks_for_hub_kernels(run):
            allow_hub_kernels()
        task = train if state["task"] == "train" else evaluate
        try:
            stopped_by = task(run, state, status, evaluator)
        except Interrupted as interruption:
            stopped_by = f"interrupted by {interruption}"
        usage = sum(ranks.gather(evaluator.scorer.usage()), Counter(state.get("reward_usage", {})))
        if usage:
            status.update(reward_usage=dict(usage))
        peak = max(ranks.gather(_peak_memory_bytes()))
        status.update(
            status="stopped" if stopped_by else "finished", reason=stopped_by, phase=None, peak_memory_bytes=peak
        )


def join_ranks(uses_deepspeed: bool, timeout: datetime.timedelta) -> None:
    """This must precede `GRPOConfig`, which would otherwise take the world's size to be 1."""
    on_gpu = torch.cuda.is_available()
    backend = "nccl" if on_gpu else "gloo"
    if on_gpu:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    else:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    if uses_deepspeed:
        import deepspeed

        # On a CPU it would spend a minute compiling an operator that only inference uses.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(dist_backend=backend, auto_mpi_discovery=False, timeout=timeout)
    elif int(os.environ.get("WORLD_SIZE", 1)) > 1:
        torch.distributed.init_process_group(backend, timeout=timeout)


def _device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"


def _peak_memory_bytes() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
