"""The model that `method=distill` learns from."""

from typing import Any

from torch import nn

from grpo_recipes.engine.loading import load_model
from grpo_recipes.engine.sharing.decision import decide_from_shapes
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.state import DataSummary


def load_teacher(run: Run, source: ModelSource, tokenizer: Any) -> nn.Module:
    """It is never quantized, since the student would learn the rounding errors too."""
    unquantized = with_settings(run, {"model.quantization": "none"})
    # Only when it is loaded as trainable does an adapter get a dtype that ZeRO-3 can gather.
    return load_model(unquantized, source, tokenizer, trainable=True).requires_grad_(False).eval()


def sharing_obstacle(run: Run, config: Any, data: DataSummary) -> str | None:
    """Why the teacher's pass cannot go over a prefix tree. The student's may all the same."""
    if run.share_prompts is True:
        run = with_settings(run, {"share_prompts": "auto"})
    sharing = decide_from_shapes(run, config, data["mean_prompt_tokens"], data["longest_prompt_tokens"])
    return None if sharing.enabled else sharing.reason
