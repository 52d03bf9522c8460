"""Fails clearly if the installed TRL is not the one that training/trainer.py was written against."""

import hashlib
import inspect

import trl

from grpo_recipes.core.errors import InputError

TESTED_VERSION = "1.20.0"

# We wrap these, and rely on their first parameters.
PARAMETERS = {
    "_get_train_sampler": ("dataset",),
    "_tokenize_prompts": ("prompts",),
    "_generate_single_turn": ("prompt_ids",),
    "_generate_and_score_completions": ("inputs",),
    "_calculate_rewards": ("inputs", "prompts", "completions", "completion_ids_list"),
    "_get_per_token_logps_and_entropies": ("model", "input_ids", "attention_mask", "logits_to_keep", "batch_size"),
    "_prepare_inputs": ("generation_batch",),
    "_save_checkpoint": ("model", "trial"),
    "_tool_call_loop": ("prompts", "prompt_ids", "completion_ids", "completions", "logprobs", "sampling_mask"),
    "_load_best_model": (),
    "training_step": ("model", "inputs", "num_items_in_batch"),
    "compute_loss": ("model", "inputs", "return_outputs", "num_items_in_batch"),
}

# Sharing replaces these or depends on their arithmetic, so any edit to them needs a review.
DIGESTS = {
    "_generate_single_turn": "7f9123518aed",
    "_get_per_token_logps_and_entropies": "de2f13c4c5bf",
    "_prepare_inputs": "4e47f4c3b174",
    "_compute_loss": "0742a1e032d7",
    "training_step": "c1aef65ce2ad",
}


def digest(method: str) -> str:
    source = inspect.getsource(getattr(trl.GRPOTrainer, method))
    return hashlib.sha256("".join(source.split()).encode()).hexdigest()[:12]


def check_trl(sharing: bool) -> None:
    for method, expected in PARAMETERS.items():
        function = getattr(trl.GRPOTrainer, method, None)
        if function is None or tuple(inspect.signature(function).parameters)[1 : len(expected) + 1] != expected:
            raise InputError(f"{_changed(method)}.")
    for method, reviewed in DIGESTS.items() if sharing else ():
        if not hasattr(trl.GRPOTrainer, method) or digest(method) != reviewed:
            raise InputError(f"{_changed(method)}, or set share_prompts=false.")


def _changed(method: str) -> str:
    return (
        f"GRPOTrainer.{method} in the installed trl {trl.__version__} is not the method that grpo-recipes builds on. "
        f"Install trl=={TESTED_VERSION}"
    )
