"""Without a usable GPU, torch falls back to the CPU in silence. A run that was given GPUs must not."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpo_recipes.core.errors import InputError, first_line


@contextmanager
def gpu_required(otherwise: str) -> Iterator[None]:
    """Wraps the first use of a GPU. `otherwise` is the other way out, as the end of a sentence."""
    import torch

    try:
        yield
    except Exception as error:  # torch raises unrelated types for a CPU build, an old driver and a missing device.
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
        raise InputError(
            f"The run was given GPUs, and torch {torch.__version__} ({build}) cannot use them: {first_line(error)} "
            f"Use a torch that suits the driver that nvidia-smi shows, or {otherwise}."
        ) from error
