"""Evaluates a model that is on disk or on the Hub."""

import torch
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.loading import load_for_answering
from grpo_recipes.engine.sharing.start_up import settle_sharing
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.results import Answer
from grpo_recipes.store.state import DataSummary
from grpo_recipes.store.status import Status


def answer_with(source: ModelSource, run: Run, data: DataSummary, evaluator: Evaluator, status: Status) -> list[Answer]:
    answerer, rows = load_answerer(source, run, data, evaluator, status)
    return evaluator.answer(answerer, rows, run.eval.samples)


def load_answerer(
    source: ModelSource, run: Run, data: DataSummary, evaluator: Evaluator, status: Status
) -> tuple[ModelAnswerer, list[RenderedExample]]:
    """The model, and the held-out rows as it is to be asked them."""
    device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
    tokenizer = source.load_tokenizer(run)
    model = load_for_answering(run, source, tokenizer, device)
    # A baseline may be of another family, with a chat template of its own.
    renderer = PromptRenderer(tokenizer, run, data["tools_text"])
    rows = [RenderedExample(row.example, renderer.render(row.example)) for row in evaluator.rows]
    unwrapped = model.get_base_model() if source.adapter else model
    add_fused_lm_head(unwrapped)
    limit = settle_sharing(run, data, status, model, unwrapped, encode_prompts(tokenizer, [rows[0].prompt])[0])
    return ModelAnswerer(run, model, tokenizer, limit), rows
