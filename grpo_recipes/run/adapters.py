"""What an adapter's files hold, read without its weights."""

import pickle
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from grpo_recipes.core.errors import InputError
from grpo_recipes.store.files import DamagedFile

Shapes = dict[str, tuple[int, ...]]

# PEFT stores the base model's embeddings and output layer whole if they were resized or trained.
_EMBEDDING = re.compile(
    r"\.(embed_tokens|lm_head|wte|embed_in|embed_out|word_embeddings)(\.token_adapter)?(\.base_layer)?\.weight$"
)


def adapter_shapes(adapter: str) -> Shapes:
    """By each tensor's name."""
    file = Path(adapter, "adapter_model.safetensors")
    pickled = file.with_suffix(".bin")
    if file.exists():
        try:
            with safe_open(file, "numpy") as opened:
                names = opened.keys()
                return {name: tuple(opened.get_slice(name).get_shape()) for name in names}
        except SafetensorError as error:
            raise DamagedFile(file, error) from error
    if not pickled.exists():
        raise InputError(f"The adapter in {adapter} has no {file.name}. Use the whole folder that PEFT saved.")
    import torch

    try:
        return {name: tuple(tensor.shape) for name, tensor in torch.load(pickled, "meta", weights_only=True).items()}
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise DamagedFile(pickled, error) from error


def own_embeddings(adapter: str | None) -> dict[str, int]:
    """The number of tokens in each such layer that the adapter brings, by the layer's name."""
    shapes = adapter_shapes(adapter) if adapter else {}
    matches = filter(None, map(_EMBEDDING.search, shapes))
    return {match[1]: shapes[match.string][0] for match in matches}
