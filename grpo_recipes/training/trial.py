"""The stage of `check trial=true`. launch/trial.py chooses its settings and reports what it finds."""

import faulthandler
import random
import signal
from typing import NoReturn

import torch

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.engine.choice import BACK_TO_DECODER
from grpo_recipes.store import checkpoints
from grpo_recipes.store.state import TrialFindings
from grpo_recipes.system import ranks
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.training.context import StageContext, forget_trainers
from grpo_recipes.training.distill import Distill
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.grpo_trainer import GrpoTrainer

_COLLECTIVE_VALUES = 1 << 22
_GRACE_SECONDS = 60


def noise(completion: str, example: Example) -> float:
    """A reward that gives every group a signal, without which its update would be skipped."""
    return random.random()


class Trial(Grpo):
    """GRPO on the longest prompts, and then once more from its checkpoint, with nothing left to train."""

    # Its two steps say nothing about the size of the run's update.
    least_kept_without_a_warning = 0

    def __init__(self, processes: int) -> None:
        super().__init__()
        self._processes = processes
        self._trainer: GrpoTrainer | None = None

    def train(self, context: StageContext) -> str | None:
        run, status, evaluator = context.run, context.status, context.evaluator
        _end_after(run.check.trial_minutes)
        status.update(phase="trying a collective")
        self._try_collective()

        status.update(phase="loading the model")
        context.rows, lengths = _longest(context, context.rows, run.batch.prompts)
        evaluator.rows, test_lengths = _longest(context, evaluator.rows, run.eval.batch_size * ranks.world_size())
        evaluator.held_out = {"test": evaluator.rows} if evaluator.rows else {}
        with temporary_environment():
            reason = super().train(context)
        # Where each node has a disk of its own, only the next job is given the other nodes' files.
        can_resume = sum(ranks.gather(ranks.keeps_disk())) == 1
        if can_resume and not reason:
            self._resume(context)
        status.update(trial=TrialFindings(prompt_tokens=lengths, test_tokens=test_lengths, resumed=can_resume))
        if ranks.keeps_disk():
            root = run.folder.checkpoints
            checkpoints.delete(root, checkpoints.saved_steps(root) - checkpoints.uploading_steps(root))
        return reason

    def build_trainer(self, context: StageContext) -> GrpoTrainer:
        self._trainer = super().build_trainer(context)
        return self._trainer

    def _try_collective(self) -> None:
        if ranks.world_size() != self._processes:
            raise InputError(f"the backend started {ranks.world_size()} processes, and the plan has {self._processes}.")
        if self._processes > 1:
            device = "cuda" if torch.cuda.is_available() else "cpu"
            values = torch.full((_COLLECTIVE_VALUES,), ranks.rank() + 1.0, device=device)
            torch.distributed.all_reduce(values)
            if (values != sum(range(self._processes + 1))).any():
                raise InputError("a sum over all processes came out wrong. Check the GPUs and their network.")

    def _resume(self, context: StageContext) -> None:
        context.status.update(phase="resuming from the checkpoint")
        assert self._trainer
        saved = self._trainer.state.global_step
        self._trainer.release()
        self._trainer = context.answerer = None
        forget_trainers()
        # Nothing is sampled any more, and an engine that is still running would be started a second time.
        settings = {key.removeprefix("trainer."): value for key, value in BACK_TO_DECODER[1].items()}
        trainer = context.run.trainer | settings | {"generation_kwargs": None}
        context.run = context.run.model_copy(update={"trainer": trainer})
        damage = checkpoints.damage(checkpoints.at_step(context.run.folder.checkpoints, saved))
        cause = next(filter(None, ranks.gather(damage)), None)
        if cause:
            raise InputError(f"the checkpoint of step {saved} is not whole ({cause}). Check the run's disk.")
        super().train(context)


class TrialWithTeacher(Trial, Distill):
    """The teacher takes its memory and its time in the trial too."""


def _longest(context: StageContext, rows: list[RenderedExample], count: int) -> tuple[list[RenderedExample], list[int]]:
    lengths = list(map(len, encode_prompts(context.tokenizer, [row.prompt for row in rows]))) if rows else []
    chosen = sorted(range(len(rows)), key=lengths.__getitem__)[-count:]
    return [rows[index] for index in chosen], [lengths[index] for index in chosen]


def _end_after(minutes: float) -> None:
    def end(*_: object) -> NoReturn:
        raise InputError(f"it took more than check.trial_minutes={minutes:g}. Raise that, if the hardware is slow.")

    signal.signal(signal.SIGALRM, end)
    signal.setitimer(signal.ITIMER_REAL, minutes * 60)
    # A call that hangs outside Python runs no handler.
    faulthandler.dump_traceback_later(minutes * 60 + _GRACE_SECONDS, exit=True)
