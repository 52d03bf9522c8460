"""`sft.loss_type=soft_dft`: tokens that the model finds very unlikely count less, since many cannot be known."""

from torch import Tensor

NAME = "soft_dft"
# With 0 this would be `nll`, and with 1 TRL's `dft`, which hardly learns what the model never writes.
_POWER = 0.4
# At first, even the form of an answer is unlikely.
_RISING_SHARE = 0.2


def weigh_gradient(log_probs: Tensor, progress: float) -> None:
    """The loss keeps its value, so its curve compares with that of `nll`. `progress` is the share of steps done."""
    weights = (log_probs.detach() * _POWER * min(1, progress / _RISING_SHARE)).exp()
    log_probs.register_hook(lambda gradient: gradient * weights)
