"""What an image's name says of it, so that a launch can refuse one on which the job would fail."""

import re
from collections.abc import Iterable, Iterator

from grpo_recipes.backends.remote.scripts.check_image import Needs, torch_problems

_TORCH_IN_NAME = (
    # PyTorch's own images, and AWS's older series.
    r"(?:^|/)(?:pytorch/pytorch|pytorch-training):(\d)\.(\d+)\b",
    # AWS's series on Amazon Linux.
    r"(?:^|/)pytorch:(\d)\.(\d+)\b.*-amzn2023",
    # Red Hat's, such as py312-cuda128-torch280 for 2.8.0 and cuda130-torch210-py312 for 2.10.
    r"^(?=.*py3\d\d).*(?:cuda\d+|rocm\d+|cpu)-torch(\d)(1\d|\d)\d?\b",
)
_TRAINING_HUB = r"(^|/)odh-th\d*-"


def image_problems(image: str, needs: Needs) -> Iterator[str]:
    """An image whose name says nothing is checked in the job's first seconds."""
    for pattern in _TORCH_IN_NAME:
        found = re.search(pattern, image)
        if found:
            yield from (f"The image {image} {problem}" for problem in torch_problems(".".join(found.groups()), needs))


def index_problems(image: str, variables: Iterable[str]) -> Iterator[str]:
    if re.search(_TRAINING_HUB, image) and {"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"}.isdisjoint(variables):
        yield (
            f"The image {image} installs from Red Hat's own index, which has other versions than a job needs. "
            "Set backend.index_url to the address of PyPI or of a mirror."
        )
