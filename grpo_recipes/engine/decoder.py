"""The default engine: the model that is trained also samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grpo_recipes.core.errors import suggestion
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.base import Engine


class Decoder(Engine):
    uses_trained_model = True

    def check(self, hardware: Hardware, runs_here: bool) -> Iterator[Finding]:
        from transformers import GenerationConfig

        known, given = vars(GenerationConfig()), self.run.trainer.get("generation_kwargs")
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                hint = suggestion(key, known)
                yield Finding(f"trainer.generation_kwargs.{key}: GenerationConfig has no such field. {hint}")

    def length_option(self, tokens: int) -> dict[str, int]:
        return {"max_new_tokens": tokens}

    @contextmanager
    def shortened(self, trainer: Any, tokens: int) -> Iterator[None]:
        config = trainer.generation_config
        usual, config.max_new_tokens = config.max_new_tokens, tokens
        try:
            yield
        finally:
            config.max_new_tokens = usual
