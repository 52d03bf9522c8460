"""Settles, on the loaded model, whether this run shares prompts, and records why."""

from torch import nn
from transformers import PreTrainedModel

from grpo_recipes.engine.sharing.decision import decide_from_shapes, fall_back
from grpo_recipes.engine.sharing.micro_batches import micro_batch_limit
from grpo_recipes.engine.sharing.probe import find_disagreement
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.run.run import Run
from grpo_recipes.store.state import DataSummary
from grpo_recipes.store.status import Status


def settle_sharing(
    run: Run, data: DataSummary, status: Status, model: nn.Module, unwrapped: PreTrainedModel, prompt: list[int]
) -> MicroBatchLimit | None:
    if unwrapped.use_kernels:
        # transformers chose the Hub's kernels while the model was on the CPU. The comparison must see the device's.
        unwrapped.set_use_kernels(True)
    sharing = decide_from_shapes(run, unwrapped.config, data["mean_prompt_tokens"], data["longest_prompt_tokens"])
    disagreement = find_disagreement(model, unwrapped, prompt, unwrapped.device) if sharing.enabled else None
    if disagreement:
        sharing = fall_back(run, disagreement)
        status.warn(f"prompts are not shared: {disagreement}.")
    status.update(share_prompts=sharing.enabled, share_prompts_reason=sharing.reason)
    planned = run.folder.read_state().get("micro_batch_tokens")
    return micro_batch_limit(run, data["longest_prompt_tokens"], planned) if sharing.enabled else None
