"""What the process that `forking` forks from has imported."""

import gc
import importlib

MODULES = [
    "grpo_recipes.worker.train",
    "grpo_recipes.worker.evaluate",
    "deepspeed",
    "transformers.models.llama.modeling_llama",
]

gc.disable()
for name in MODULES:
    importlib.import_module(name)
gc.freeze()
gc.enable()
