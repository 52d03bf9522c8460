"""The one place that asks which engine a run has."""

from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.decoder import Decoder
from grpo_recipes.engine.vllm import ColocatedVllm, VllmServer
from grpo_recipes.run.run import Run

# What a person types to go back to the default engine, and the settings that this changes.
BACK_TO_DECODER = "rollout=transformers", {"trainer.use_vllm": False}


def engine_of(run: Run) -> Engine:
    if not run.trainer.get("use_vllm"):
        return Decoder(run)
    return VllmServer(run) if run.trainer.get("vllm_mode") == "server" else ColocatedVllm(run)
