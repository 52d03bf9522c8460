"""Runs on a CPU whose peak memory and step time were measured. The docs have the same figures."""

import functools
from dataclasses import dataclass, replace

from omegaconf import OmegaConf

from benchmarks.peak_memory import MODELS, POINTS
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.engine.shape import Shape
from grpo_recipes.launch.estimate.workload import SampledWork, Workload
from grpo_recipes.run.run import Run
from tests.support import runs


def shape_of(layers, hidden, feed_forward, query, keys, vocabulary):
    """With tied embeddings, LoRA of rank 16, and files in bfloat16."""
    matrices = [(hidden, query), (hidden, keys), (hidden, keys), (query, hidden), *[(hidden, feed_forward)] * 3]
    linear, adapter = layers * sum(a * b for a, b in matrices), layers * sum(16 * (a + b) for a, b in matrices)
    sizes = layers, hidden, feed_forward, query, 2 * layers * keys, vocabulary
    return Shape(linear + vocabulary * hidden, adapter, linear, *sizes, stored_size=2)


def smollm2(layers):
    return shape_of(layers, 576, 1536, 576, 192, 49152)


def smollm3(layers):
    return shape_of(layers, 2048, 11008, 2048, 512, 128256)


SMOLLM3 = smollm3(36)


@functools.cache
def _composed(*groups):
    """Composing takes most of a second, so it is done once for each choice of groups."""
    return runs.compose(*groups).to_settings()


def sized(shape, prompts, *overrides, hardware=None, test_rows=0, steps=1):
    groups = [text for text in overrides if text.startswith(("strategy=", "rollout="))]
    values = OmegaConf.from_dotlist([text for text in overrides if text not in groups])
    run = Run.model_validate(OmegaConf.to_container(OmegaConf.merge(_composed(*groups), values)))
    hardware = hardware or Hardware(run.backend.processes or 1)
    return run, Workload(
        shape, hardware, prompts, test_rows, 0, run.share_prompts is not False, {"grpo": SampledWork(steps)}
    )


@dataclass(frozen=True)
class Measured:
    shape: Shape
    prompts: list[int]
    group: int
    completion_tokens: int
    settings: str
    peak_gb: float
    seconds: float | None = None
    steps: int = 1

    def sized(self):
        sizes = [f"trainer.num_generations={self.group}", f"trainer.max_completion_length={self.completion_tokens}"]
        overrides = [*sizes, f"batch.prompts_per_step={len(self.prompts) // self.steps}", *self.settings.split()]
        run, work = sized(self.shape, self.prompts, *overrides)
        return run, replace(work, hardware=replace(work.hardware, cpu_has_bfloat16=True), test_rows=run.eval.size or 0)


_SHARED = "trainer.beta=0.1 trainer.activation_checkpointing=false"
_STOCK = f"{_SHARED} share_prompts=false"
_HALF = "model.dtype=bfloat16"
_MAIN = [186, 218, 463, 560, 945, 1012]
BENCHMARKS = {
    "main, stock": Measured(smollm2(30), _MAIN, 8, 64, _STOCK, 9.68, 164.9, steps=3),
    "main, shared": Measured(smollm2(30), _MAIN, 8, 64, _SHARED, 4.87, 28.5, steps=3),
    "bfloat16, stock": Measured(smollm2(30), _MAIN, 8, 64, f"{_STOCK} {_HALF}", 6.42, 84.7, steps=3),
    "bfloat16, shared": Measured(smollm2(30), _MAIN, 8, 64, f"{_SHARED} {_HALF}", 3.12, 17.7, steps=3),
    "group4, stock": Measured(smollm2(6), [186, 1012], 4, 64, _STOCK, 4.34, 36.3),
    "group4, shared": Measured(smollm2(6), [186, 1012], 4, 64, _SHARED, 1.54, 5.1),
    "group16, stock": Measured(smollm2(6), [186], 16, 64, _STOCK, 1.87, 18.6),
    "group16, shared": Measured(smollm2(6), [186], 16, 64, _SHARED, 1.49, 7.0),
    "long_prompts, stock": Measured(smollm2(6), [5249], 4, 64, _STOCK, 10.23, 106.4),
    "long_prompts, shared": Measured(smollm2(6), [5249], 4, 64, _SHARED, 2.44, 15.0),
    "long_completions, stock": Measured(smollm2(6), [51], 8, 512, _STOCK, 2.71, 48.5),
}


def _short_run(name, peak_gb):
    point = POINTS[name]
    family, vocabulary, (layers, hidden, feed_forward, heads, key_heads) = MODELS[point.model]
    head = 128 if family == "qwen3" else hidden // heads
    shape = shape_of(layers, hidden, feed_forward, heads * head, key_heads * head, vocabulary)
    return Measured(shape, [point.prompt_tokens], point.group, point.completion_tokens, point.settings, peak_gb)


_PEAKS = {
    "idle": 1.00,
    "stock-lora": 2.63,
    "stock-lora-recomputed": 2.29,
    "stock-full": 2.54,
    "shared-lora": 1.57,
    "shared-full-recomputed": 2.31,
    "shared-bfloat16": 1.30,
    "other-stock-full-recomputed": 2.61,
    "other-shared-lora-recomputed": 1.61,
    "other-shared-full": 2.01,
    "other-stock-lora": 2.84,
    "other-evaluation": 1.70,
    "other-ddp": 2.77,
    "other-zero3": 3.02,
}
SHORT_RUNS = {name: _short_run(name, peak_gb) for name, peak_gb in _PEAKS.items()}
