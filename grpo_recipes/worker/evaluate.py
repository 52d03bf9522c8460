"""The task `eval`: the same evaluation as around training, for any model and an optional baseline."""

from grpo_recipes.chat.families import Syntax, family_of
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.saved_model import answer_with
from grpo_recipes.run.chat_style import settle_style, with_syntax
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer
from grpo_recipes.store.state import RunState, StoredModel
from grpo_recipes.store.status import Status
from grpo_recipes.system import ranks


def evaluate(run: Run, state: RunState, status: Status, evaluator: Evaluator) -> None:
    status.update(distributed="ddp" if ranks.world_size() > 1 else "none")

    def answers(model: StoredModel, settings: Run, phase: str) -> list[Answer]:
        status.update(phase=phase)
        if settings.reward == run.reward:
            return answer_with(ModelSource(**model), settings, state["data"], evaluator, status)
        data = state["data"] | {"tools_text": tools_text(settings, [row.example for row in evaluator.rows])}
        return answer_with(ModelSource(**model), settings, data, Evaluator(settings, settings.build_scorer()), status)

    baseline = state["baseline"]
    before = answers(baseline, _for_baseline(run, state, baseline), "evaluating the baseline") if baseline else None
    after = answers(state["model"], run, "evaluating the model")
    if status.writes:
        write_results(evaluator, before, after)


def _for_baseline(run: Run, state: RunState, baseline: StoredModel) -> Run:
    """A model of another family is asked in its own syntax, or it would lose for no fault of its own."""
    if not run.eval.baseline:
        return run
    own = run.model_copy(update={"model": run.model.model_copy(update={"chat_template": None})})
    theirs = _syntax_of(baseline, own)
    ours = _syntax_of(state["model"], run)
    if family_of(theirs).translate == family_of(ours).translate:
        return own
    style = run.prompt.model_copy(update={"tool_style": "auto", "tools_text": None})
    unsettled = with_syntax(own.model_copy(update={"prompt": style}), "auto")
    return settle_style(unsettled, ModelSource(**baseline).load_tokenizer(own))


def _syntax_of(model: StoredModel, run: Run) -> Syntax:
    return PromptRenderer(ModelSource(**model).load_tokenizer(run), run, "").traits.syntax or "hermes"
