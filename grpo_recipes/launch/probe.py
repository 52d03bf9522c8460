"""`check probe=true`: samples a few groups from the real model, on this machine."""

import statistics

import psutil
import torch
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.hardware import GB
from grpo_recipes.engine.loading import choose_dtype, load_for_answering
from grpo_recipes.engine.sharing.micro_batches import micro_batch_limit
from grpo_recipes.engine.sharing.probe import find_disagreement
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.launch.describe import quoted
from grpo_recipes.launch.plan import Plan
from grpo_recipes.rewards.term import Samples
from grpo_recipes.run.reward_terms import measures_reward

GROUPS = 4


def probe(plan: Plan) -> str:
    run = plan.run
    scorer = run.build_scorer()
    rows = plan.data.splits["train"][:GROUPS]
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    _refuse_without_room(plan, device)
    tokenizer = plan.model.load_tokenizer(run)
    model = load_for_answering(run, plan.model, tokenizer, device)
    prompts = encode_prompts(tokenizer, [row.prompt for row in rows])
    unwrapped = model.get_base_model() if plan.model.adapter else model
    add_fused_lm_head(unwrapped)
    shares = plan.sharing.enabled and not find_disagreement(model, unwrapped, prompts[0], device)
    limit = micro_batch_limit(run, plan.data.longest_prompt_tokens) if shares else None
    answerer = ModelAnswerer(run, model, tokenizer, limit)
    groups = [answerer.sample([row] * run.group_size) for row in rows]
    texts = [[completion.text for completion in group] for group in groups]
    scores = [
        scorer.score_batch(Samples(group, [row.example] * len(group), True))
        for row, group in zip(rows, texts, strict=True)
    ]
    with_signal = sum(len({score.total for score in group} - {None}) > 1 for group in scores)
    if plan.teacher:
        with_signal = len(rows)  # It grades every token, whatever the rewards are.
    truncated = statistics.fmean(completion.was_cut for group in groups for completion in group)
    verdicts = [score.verdict.correct for group in scores for score in group if not score.problem]
    found = f"{statistics.fmean(verdicts):.0%} are correct" if verdicts else "every reward has failed"
    if measures_reward(run.reward, [row.example for row in rows]):
        totals = [score.total for group in scores for score in group if score.total is not None]
        found = f"the mean reward is {statistics.fmean(totals):.3g}" if totals else "none has a reward"
    first = texts[0][0]
    lines = [
        f"Probe: {with_signal} of {len(rows)} groups have signal; {truncated:.0%} of completions are "
        f"truncated, and {found}. The first one:",
        quoted("\n".join(message["content"] for message in first.messages) if isinstance(first, Episode) else first),
    ]
    if truncated > 0.5:
        lines.append("Warning: most completions are truncated. Raise trainer.max_completion_length.")
    if not with_signal:
        lines.append("Warning: no group's rewards differ. Use a graded reward, a higher temperature or other rows.")
    return "\n".join(lines)


def _refuse_without_room(plan: Plan, device: torch.device) -> None:
    needed = plan.shape.weights * choose_dtype(plan.run).itemsize
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"probe=true loads the model here, which needs {needed / GB:.1f} GB, and {free / GB:.1f} GB are free. "
            "Add model.dtype=bfloat16, or probe on a larger machine."
        )
