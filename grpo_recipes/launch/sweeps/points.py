"""Composes and checks a sweep's points, all before any of them starts."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.launch.plan import Plan
from grpo_recipes.launch.resume import find_start
from grpo_recipes.launch.sweeps.space import key_of
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import HELD_OUT
from grpo_recipes.store.sweep import SweepFolder


@dataclass
class Points:
    sweep: SweepFolder
    swept: Collection[str]
    config_dir: str | None
    config_name: str
    _known: dict[str, Any] = field(default_factory=dict)

    def compose(self, overrides: Sequence[str], sweep: SweepFolder | None = None) -> Run:
        # Sweepers hand back the overrides in Hydra's own spelling.
        own = [text.removeprefix("++").removeprefix("+dataset@") for text in overrides if key_of(text) != "output_dir"]
        run = compose_run(own, self.config_dir, self.config_name, self.sweep.path.name)
        given = {key_of(text): text.partition("=")[2] for text in run.origin.overrides}
        return run.model_copy(update={"output_dir": str((sweep or self.sweep).place(given, self.swept))})

    def plan(self, overrides: Sequence[str], sweep: SweepFolder | None = None) -> Plan:
        plan = checked_plan(self.compose(overrides, sweep), known=self._known)
        find_start(plan, has_active_job(plan.run))
        return plan

    def plan_all(self, batch: Sequence[Sequence[str]], sweep: SweepFolder | None = None) -> list[Plan]:
        plans = []
        problems: dict[str, list[str]] = {}
        for overrides in batch:
            try:
                plans.append(self.plan(overrides, sweep))
            except InputError as error:
                label = " ".join(text.lstrip("+") for text in overrides if key_of(text) in self.swept)
                for problem in error.problems:
                    problems.setdefault(problem, []).append(label)
        if problems:
            raise InputError(*(_located(problem, labels, len(batch)) for problem, labels in problems.items()))
        # The sweep's own jobs would count against a quota. Each point is asked about again when its turn comes.
        if not any(has_active_job(plan.run) for plan in plans):
            waiting = {repr(plan.run.backend): plan for plan in plans if not is_done(plan)}
            for plan in waiting.values():
                backend_of(plan.run).preflight(plan.run, plan.estimate.disk)
        return plans


def has_active_job(run: Run) -> bool:
    folder = run.folder
    return folder.state.exists() and bool(folder.read_job()) and folder.is_unfinished()


def is_done(plan: Plan) -> bool:
    return find_start(plan, has_active_job(plan.run)).finished


def baseline_key(plan: Plan) -> str:
    """All that the untrained model's answers depend on. Rewards are not part of it: each point judges them anew."""
    run = plan.run
    rows = [(row.prompt, row.example.answer) for name in HELD_OUT for row in plan.data.splits.get(name, ())]
    sandbox = run.sandbox if run.tools.use else None
    model = plan.model.fingerprint, repr((run.model, run.tools, sandbox)), run.trainer.get("model_init_kwargs")
    device = plan.hardware.bfloat16_device
    numerics = plan.hardware.gpu, run.computes_in_bfloat16(device), run.in_bfloat16(device)
    # Sampled completions are not kept, so another point could not judge them anew.
    own = run.output_dir if run.eval.samples else None
    return hashlib.sha256(json.dumps([model, numerics, run.max_completion_tokens, rows, own]).encode()).hexdigest()


def _located(problem: str, labels: list[str], points: int) -> str:
    if len(labels) == points:
        return problem
    more = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
    return f"at {labels[0]}{more}: {problem}"
