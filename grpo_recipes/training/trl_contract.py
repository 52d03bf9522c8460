"""Finds out before a launch whether the installed TRL is the one that our trainers were written against."""

import inspect
from collections.abc import Iterator

import trl

TESTED_VERSION = "1.20.0"

# We override or call these, and rely on their first parameters.
PARAMETERS = {
    "_generate_single_turn": ("prompt_ids", "images", "multimodal_fields", "num_generations"),
    "_compute_loss": ("model", "inputs"),
    "_get_per_token_logps_and_entropies": ("model", "input_ids", "attention_mask", "logits_to_keep", "batch_size"),
    "_prepare_inputs": ("generation_batch",),
    "_save_checkpoint": ("model", "trial"),
    "_load_best_model": (),
    "training_step": ("model", "inputs", "num_items_in_batch"),
    "compute_loss": ("model", "inputs", "return_outputs", "num_items_in_batch"),
}


def trl_problems() -> Iterator[str]:
    for method, expected in PARAMETERS.items():
        function = getattr(trl.GRPOTrainer, method, None)
        if function is None or tuple(inspect.signature(function).parameters)[1 : len(expected) + 1] != expected:
            yield (
                f"GRPOTrainer.{method} in the installed trl {trl.__version__} is not the method that grpo-recipes "
                f"builds on. Install trl=={TESTED_VERSION}."
            )
