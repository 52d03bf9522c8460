"""vLLM as the engine, on the training GPUs or behind a server. TRL does the talking to it."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from grpo_recipes.core.errors import missing_extra
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.shape import Shape
from grpo_recipes.engine.vllm_sampling import sampling_params, sampling_problems
from grpo_recipes.system.replaced import replaced

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from trl import GRPOTrainer

_CORRECTION = "vllm_importance_sampling_correction"


class Vllm(Engine):
    # Each release needs one exact torch, so pip picks the one for the image: 0.26 for torch 2.11, and 0.28 for 2.13.
    requirements = ("vllm>=0.26,<0.29",)
    torch_versions = ("2.11", "2.13")

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        if not hardware.gpu:
            yield Finding("trainer.use_vllm needs a GPU, and this run has none. Use rollout=transformers.")
        elif runs_here:
            yield from map(Finding, missing_extra("vllm", "vllm", "trainer.use_vllm"))
        if self.run.model.quantization != "none":
            yield Finding(
                "vLLM gets merged weights after each step, and merging into low-bit weights loses the update. "
                "Use strategy=lora or rollout=transformers."
            )
        yield from map(Finding, sampling_problems(super().generation_kwargs()))
        if self.run.model.dtype == "float32":
            yield warning(
                "model.dtype=float32: vLLM keeps its weights in 16 bits, so it will not follow small updates. "
                "Use model.dtype=auto or rollout=transformers."
            )
        if _CORRECTION in self.trainer_defaults() and _CORRECTION not in self.run.trainer:
            yield warning(
                f"trainer.{_CORRECTION} is turned off, because TRL cannot combine it with a repetition penalty. "
                "To keep it, set trainer.repetition_penalty=1."
            )

    def trainer_defaults(self) -> dict[str, object]:
        # Otherwise vLLM reserves room for the model's whole context.
        length: dict[str, object] = {"vllm_max_model_length": self._longest_sequence}
        return length if self.run.trainer.get("repetition_penalty", 1) == 1 else length | {_CORRECTION: False}

    def generation_kwargs(self) -> dict[str, object]:
        return sampling_params(super().generation_kwargs())

    def sampling(self, trainer: "GRPOTrainer") -> AbstractContextManager[None]:
        from grpo_recipes.engine.vllm_patches import unbiased_lora_merge

        return unbiased_lora_merge()

    def shortened(self, trainer: "GRPOTrainer", tokens: int) -> AbstractContextManager[None]:
        vllm = trainer.vllm_generation
        return replaced(vllm, "generation_kwargs", vllm.generation_kwargs | {"max_tokens": tokens})

    @property
    def _longest_sequence(self) -> int:
        return self.run.prompt.max_tokens + self.run.max_completion_tokens


class ColocatedVllm(Vllm):
    label = "vLLM, colocate"
    needs_triton = True

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        yield from super().check(hardware, runs_here)
        if self._tensor_parallel_size < 1 or hardware.world_size % self._tensor_parallel_size:
            size, processes = self._tensor_parallel_size, hardware.world_size
            yield Finding(f"trainer.vllm_tensor_parallel_size={size} must divide the {processes} processes.")

    def check_memory(self, shape: Shape, hardware: Hardware) -> Iterator[Finding]:
        tokens = self.run.trainer.get("vllm_max_model_length", self._longest_sequence) or 0
        # Its own copy of the weights in 16 bits, and a cache for one sequence of the longest kind.
        least = 2 * (shape.weights + tokens * shape.cached) / max(self._tensor_parallel_size, 1) + GB
        share = sum(self.reserved_bytes(hardware).values())
        if hardware.memory_gb and 0 < share < least:
            yield Finding(
                f"vLLM needs about {least / GB:.1f} GB for the weights and one sequence, and its share is "
                f"{share / GB:.1f} GB. Raise trainer.vllm_gpu_memory_utilization above "
                f"{least / GB / hardware.memory_gb:.2f}, or use rollout=transformers.",
                topic="memory",
            )

    def reserved_bytes(self, hardware: Hardware) -> dict[str, float]:
        """It takes its share whether it needs it or not."""
        memory = hardware.memory_gb if hardware.gpu else None
        return {"vLLM": self.run.trainer.get("vllm_gpu_memory_utilization", 0.3) * (memory or 0) * GB}

    def starting(self, model: "PreTrainedModel", revision: str | None) -> AbstractContextManager[None]:
        from grpo_recipes.engine.vllm_patches import vllm_beside

        return vllm_beside(model, revision)

    def sampling(self, trainer: "GRPOTrainer") -> AbstractContextManager[None]:
        from transformers import set_seed

        from grpo_recipes.system import ranks

        size = self._tensor_parallel_size
        if size > 1:
            # Ranks that share a model each draw every token, from the global generators, and never compare them.
            set_seed(ranks.gather(random.getrandbits(32))[ranks.rank() // size * size])
        return super().sampling(trainer)

    @property
    def _tensor_parallel_size(self) -> int:
        return self.run.trainer.get("vllm_tensor_parallel_size", 1)


class VllmServer(Vllm):
    label = "vLLM, server"

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        yield from super().check(hardware, runs_here)
        url = self.run.trainer.get("vllm_server_base_url") or "localhost"
        is_own = any(host in url for host in ("127.0.0.1", "localhost"))
        if is_own and not runs_here and not self.run.trainer.get("vllm_server_host"):
            yield Finding(
                "rollout=vllm_server: a job starts no server. Set trainer.vllm_server_base_url to one that it reaches."
            )
