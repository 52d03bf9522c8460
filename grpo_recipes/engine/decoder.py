"""The default engine: the model that is trained also samples."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from grpo_recipes.core.errors import suggestion
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.base import Engine
from grpo_recipes.system.replaced import replaced

if TYPE_CHECKING:
    from trl import GRPOTrainer


class Decoder(Engine):
    uses_trained_model = True

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        from transformers import GenerationConfig

        known = vars(GenerationConfig())
        for key in self.generation_kwargs():
            if key not in known:
                hint = suggestion(key, known)
                yield Finding(f"trainer.generation_kwargs.{key}: GenerationConfig has no such field. {hint}")

    @contextmanager
    def sampling(self, trainer: "GRPOTrainer") -> Iterator[None]:
        from grpo_recipes.engine.loading import mixed_precision

        # With `bf16`, TRL's continuous batching would cast the float32 weights that train, for good.
        with mixed_precision(self.run), replaced(trainer.args, "bf16", False):
            yield

    def shortened(self, trainer: "GRPOTrainer", tokens: int) -> AbstractContextManager[None]:
        return replaced(trainer.generation_config, "max_new_tokens", tokens)
