"""Sends large float32 matrix products on a CPU to oneDNN, where torch's default BLAS can be half as fast."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_LEAST_PRODUCTS = 1 << 22
_active: list[torch.library.Library] = []


@contextmanager
def onednn_products(device: torch.device) -> Iterator[None]:
    """Replacing the operator reaches the backward pass, LoRA and TRL's fused head alike."""
    if _active or device.type != "cpu" or not torch.backends.mkldnn.is_available():
        yield
        return
    _active.append(torch.library.Library("aten", "IMPL"))
    try:
        with warnings.catch_warnings(action="ignore"):
            _active[0].impl("mm", _product, "CPU")
        yield
    finally:
        _active.clear()  # A library that is dropped restores the operator.


def _product(left: Tensor, right: Tensor) -> Tensor:
    large = left.numel() * right.size(-1) >= _LEAST_PRODUCTS and left.dim() == right.dim() == 2
    dense = large and left.is_contiguous() and (right.is_contiguous() or right.mT.is_contiguous())
    if dense and left.dtype == right.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise.default(left, right.mT, None, "none", [], "")
    return torch.mm(left, right, out=left.new_empty(0))
