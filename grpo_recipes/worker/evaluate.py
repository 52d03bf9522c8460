"""The task `eval`: the same evaluation as around training, for any model and an optional baseline."""

from grpo_recipes.core import ranks
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.saved_model import answer_with
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer
from grpo_recipes.store.state import RunState, StoredModel
from grpo_recipes.store.status import Status


def evaluate(run: Run, state: RunState, status: Status) -> None:
    evaluator = Evaluator(run, run.build_scorer())
    status.update(distributed="ddp" if ranks.world_size() > 1 else "none")

    def answers(model: StoredModel, phase: str) -> list[Answer]:
        status.update(phase=phase)
        return answer_with(ModelSource(**model), run, state["data"], evaluator, status)

    before = answers(state["baseline"], "evaluating the baseline") if state["baseline"] else None
    after = answers(state["model"], "evaluating the model")
    if status.writes:
        write_results(evaluator, before, after)
