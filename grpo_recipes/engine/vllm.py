"""vLLM as the engine, on the training GPUs or behind a server. TRL does the talking to it."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.core.errors import missing_extra
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import GB, Hardware
from grpo_recipes.engine.base import Engine
from grpo_recipes.engine.shape import Shape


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

    def trainer_defaults(self) -> dict[str, Any]:
        # Otherwise vLLM reserves room for the model's whole context.
        return {"vllm_max_model_length": self.run.prompt.max_tokens + self.run.max_completion_tokens}

    def length_option(self, tokens: int) -> dict[str, int]:
        return {"max_tokens": tokens}


class ColocatedVllm(Vllm):
    label = "vLLM, colocate"
    needs_triton = True

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        yield from super().check(hardware, runs_here)
        if self._split < 1 or hardware.world_size % self._split:
            processes = hardware.world_size
            yield Finding(f"trainer.vllm_tensor_parallel_size={self._split} must divide the {processes} processes.")

    def check_memory(self, shape: Shape, hardware: Hardware) -> Iterator[Finding]:
        tokens = (self.trainer_defaults() | self.run.trainer)["vllm_max_model_length"] or 0
        # Its own copy of the weights in 16 bits, and a cache for one sequence of the longest kind.
        least = 2 * (shape.weights + tokens * shape.cached) / max(self._split, 1) + GB
        if hardware.memory_gb and 0 < (share := sum(self.reserved_bytes(hardware).values())) < least:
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

    @property
    def _split(self) -> int:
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
