"""A reward that looks at the SageMaker job in which it runs."""

import os

from huggingface_hub.constants import HF_HUB_CACHE


def is_set_up(completion, example):
    """Only /tmp has room for a model."""
    return HF_HUB_CACHE.startswith("/tmp/") and os.environ.get("DATABASE_URL", "").endswith("sesame@db")


def sees_no_gpu(completion, example):
    return os.environ.get("CUDA_VISIBLE_DEVICES") == ""
