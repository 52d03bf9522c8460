"""Work that the libraries would repeat for each run, always with the same result. It is a fifth of a toy run."""

import functools


def libraries():
    from accelerate.utils import imports
    from transformers.conversion_mapping import get_checkpoint_conversion_mapping

    get_checkpoint_conversion_mapping("llama")  # The first call compiles a thousand patterns.
    imports._is_package_available = functools.cache(imports._is_package_available)  # It parses metadata at every step.
