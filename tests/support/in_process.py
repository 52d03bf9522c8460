"""Builds a run's trainer in this process, without the checks that would ask for a GPU."""

from contextlib import contextmanager
from types import SimpleNamespace

from accelerate.state import AcceleratorState

from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.models import find_model
from grpo_recipes.store.status import Status
from grpo_recipes.system.host import temporary_environment
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.step.metrics import StepMetrics
from grpo_recipes.training.step.policy import Policy
from tests.support import runs


@contextmanager
def trainer_for(*overrides, shares=True):
    settled = "trainer.warmup_steps=0", "trainer.lr_scheduler_type=constant", "trainer.activation_checkpointing=true"
    run = runs.compose("trainer.max_steps=2", "trainer.save_strategy=no", *settled, *overrides)
    source, evaluator = find_model(run.model.id, None), SimpleNamespace(scorer=run.build_scorer())
    context = StageContext(
        run, {"max_steps": run.trainer["max_steps"]}, Status(run.folder), evaluator, source, None, None
    )
    context.log = run.folder.grpo
    renderer = PromptRenderer(context.tokenizer, run, "{tools}")
    context.rows = [RenderedExample(row, renderer.render(row)) for row in run.load_examples().examples[:8]]
    with temporary_environment():
        AcceleratorState._reset_state(reset_partial_state=True)
        try:
            trainer = Grpo().build_trainer(context)
            trainer.micro_batch_limit = MicroBatchLimit(1024) if shares else None
            yield trainer
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)


def generator_of(trainer):
    """Samples as a step does, for no training row."""
    return Policy(trainer, trainer.generation, StepMetrics(trainer.args.device)).begin([], [])
