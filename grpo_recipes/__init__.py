"""GRPO with verifiable rewards. The names below are the whole public Python interface."""

from grpo_recipes.api.comparing import Compared, ComparedSettings, compare
from grpo_recipes.api.evaluation import evaluate

# The function replaces the package `export` as an attribute. Python sets that attribute only when it first loads the
# package, which this import has done, so `from grpo_recipes.export.model import ...` works and leaves the function.
from grpo_recipes.api.exporting import export
from grpo_recipes.api.runs import OpenedRun, open_run
from grpo_recipes.backends.job import Job, JobState
from grpo_recipes.backends.remote.launcher import RemoteBackend
from grpo_recipes.backends.remote.submission import Submission
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Dropped, Example
from grpo_recipes.core.hardware import Hardware, Price
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.export.options import Exported
from grpo_recipes.run.compose import compose
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import Gate, Result
from grpo_recipes.system.hub_kernels import keep_hub_kernels_out
from grpo_recipes.training.stage import Stage
from grpo_recipes.worker.remote import Node

keep_hub_kernels_out()

__all__ = [
    "Compared",
    "ComparedSettings",
    "Dropped",
    "Episode",
    "Example",
    "Exported",
    "Gate",
    "Hardware",
    "InputError",
    "Job",
    "JobState",
    "Node",
    "OpenedRun",
    "Price",
    "RemoteBackend",
    "Result",
    "Run",
    "ServiceError",
    "Stage",
    "Submission",
    "Verdict",
    "compare",
    "compose",
    "evaluate",
    "export",
    "open_run",
]
