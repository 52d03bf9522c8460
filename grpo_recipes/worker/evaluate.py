"""The task `eval`: the same evaluation as around training, for any model and an optional baseline."""

from typing import Any

import torch
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.core import ranks
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.prompts import PromptRenderer, encode_prompts
from grpo_recipes.engine.loading import load_for_answering
from grpo_recipes.engine.sharing.start_up import settle_sharing
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import Answer, write_results
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.status import Status


def evaluate(run: Run, state: dict[str, Any], status: Status) -> None:
    evaluator = Evaluator(run, run.build_scorer())
    device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    status.update(distributed="ddp" if ranks.world_size() > 1 else "none")

    def answers(source: ModelSource, phase: str) -> list[Answer]:
        status.update(phase=phase)
        tokenizer = source.load_tokenizer(run.trusts_remote_code)
        model = load_for_answering(run, source, tokenizer, device)
        # The baseline may be of another family, with a chat template of its own.
        renderer = PromptRenderer(tokenizer, run, state["data"]["tools_text"])
        rows = [RenderedExample(row.example, renderer.render(row.example)) for row in evaluator.rows]
        unwrapped = model.get_base_model() if source.adapter else model
        add_fused_lm_head(unwrapped)
        prompt = encode_prompts(tokenizer, [rows[0].prompt])[0]
        limit = settle_sharing(run, state["data"], status, model, unwrapped, prompt)
        return evaluator.answer(model, tokenizer, limit, rows)

    before = answers(ModelSource(**state["baseline"]), "evaluating the baseline") if state["baseline"] else None
    after = answers(ModelSource(**state["model"]), "evaluating the model")
    if status.writes:
        write_results(run.folder, evaluator.held_out, before, after)
