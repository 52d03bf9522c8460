"""`check probe=true`: samples a few groups from the real model, on this machine."""

import statistics
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from transformers import GenerationConfig, set_seed
from trl import GRPOConfig
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.hardware import GB
from grpo_recipes.data.prompts import encode_prompts
from grpo_recipes.engine.loading import choose_dtype, load_for_answering
from grpo_recipes.engine.sharing.generate import needs_own_loop
from grpo_recipes.engine.sharing.micro_batches import micro_batch_limit
from grpo_recipes.engine.sharing.probe import find_disagreement
from grpo_recipes.evaluation.completions import complete
from grpo_recipes.launch.plan import Plan

GROUPS = 4
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class Probe:
    groups: int
    with_signal: int
    truncated: float
    correct: float
    sample: str


def probe(plan: Plan) -> Probe:
    run, scorer, rows = plan.run, plan.run.build_scorer(), plan.data.splits["train"][:GROUPS]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    _refuse_without_room(plan, device)
    tokenizer = plan.model.load_tokenizer(run.trusts_remote_code)
    model = load_for_answering(run, plan.model, tokenizer, device)
    sampling: dict[str, Any] = {name: run.trainer.get(name, getattr(GRPOConfig, name)) for name in _SAMPLING}
    sampling |= {"do_sample": True} | ({} if run.vllm_mode else run.trainer.get("generation_kwargs") or {})
    prompts = encode_prompts(tokenizer, [row.prompt for row in rows])
    unwrapped = model.get_base_model() if plan.model.adapter else model
    add_fused_lm_head(unwrapped)
    shares = plan.sharing.enabled and not needs_own_loop(GenerationConfig(**sampling))
    shares = shares and not find_disagreement(model, unwrapped, prompts[0], device)
    limit = micro_batch_limit(run, plan.data.longest_prompt_tokens) if shares else None
    set_seed(run.seed)
    groups = [complete(run, model, tokenizer, [row] * run.group_size, sampling, limit) for row in rows]
    texts = [[text for text, _ in group] for group in groups]
    scores = [scorer.score_all(group, [row.example] * len(group)) for row, group in zip(rows, texts, strict=True)]
    return Probe(
        groups=len(rows),
        with_signal=sum(len({score.total for score in group} - {None}) > 1 for group in scores),
        truncated=statistics.fmean(was_cut for group in groups for _, was_cut in group),
        correct=statistics.fmean(score.verdict.correct for group in scores for score in group),
        sample="\n".join(m["content"] for m in first.messages) if isinstance(first := texts[0][0], Episode) else first,
    )


def _refuse_without_room(plan: Plan, device: torch.device) -> None:
    needed = plan.shape.weights * choose_dtype(plan.run).itemsize
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"probe=true loads the model here, which needs {needed / GB:.1f} GB, and {free / GB:.1f} GB are free. "
            "Add model.dtype=bfloat16, or probe on a larger machine."
        )
