"""What the process that `forking` forks from has imported and prepared."""

import gc
import importlib

from tests.support import warm_up

MODULES = [
    "grpo_recipes.cli.main",
    "grpo_recipes.worker.process",
    "grpo_recipes.worker.train",
    "grpo_recipes.worker.evaluate",
    "grpo_recipes.training.guided",
    "grpo_recipes.training.sft",
    "deepspeed",
    "torch.distributed.run",
    "transformers.models.llama.modeling_llama",
]

gc.disable()
for name in MODULES:
    importlib.import_module(name)
warm_up.libraries()
gc.freeze()
gc.enable()
