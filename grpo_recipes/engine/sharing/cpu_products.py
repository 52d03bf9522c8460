"""Sends large float32 matrix products on a CPU to oneDNN, where torch's default BLAS can be half as fast."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from transformers import PreTrainedModel

_LEAST_MULTIPLICATIONS = 1 << 22
# A dispatch mode costs every operator a Python call, which doubles a narrower model's time.
_LEAST_HIDDEN_SIZE = 64
# A mode does not see inside an operator, and bitsandbytes' 4-bit product reaches `mm` through these.
_CALLERS_OF_MM = {"gemm_4bit.default", "linear.default", "matmul.default"}


def onednn_products(model: PreTrainedModel) -> AbstractContextManager[object]:
    """Holds for this thread alone, and reaches LoRA and the backward pass too."""
    possible = model.device.type == "cpu" and model.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    needed = possible and model.config.get_text_config().hidden_size >= _LEAST_HIDDEN_SIZE
    return _OneDnn() if needed and not isinstance(_get_current_dispatch_mode(), _OneDnn) else nullcontext()


class _OneDnn(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Tensor] = (), kwargs: Any = None) -> object:
        if func.__name__ == "mm.default" and _suits_onednn(*args):
            return _product(*args)
        # TRL's output layer uses these two. LoRA's thin products come with a scale, and gain nothing.
        if func.__name__ == "mm.out" and _suits_onednn(*args):
            return kwargs["out"].copy_(_product(*args))
        if func.__name__ == "addmm_.default" and not kwargs and _suits_onednn(*args[1:]):
            return args[0].add_(_product(*args[1:]))
        if func.__name__ in _CALLERS_OF_MM:
            with self:
                return func.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs or {})
        return func(*args, **kwargs or {})


def _product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.mT, None, "none", [], "")


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    large = left.numel() * right.size(-1) >= _LEAST_MULTIPLICATIONS and left.dim() == right.dim() == 2
    dense = large and left.is_contiguous() and (right.is_contiguous() or right.mT.is_contiguous())
    return dense and left.dtype == right.dtype == torch.float32
