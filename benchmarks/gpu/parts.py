"""The parts of the GPU benchmark, in the order in which they run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timed:
    """One real run. A `spare` one gets only the time that the others leave."""

    strategy: str
    shares: bool
    settings: tuple[str, ...] = ()
    spare: bool = False


TIMED = {
    "lora-stock": Timed("lora", shares=False),
    "lora-ours": Timed("lora", shares=True),
    "zero3-stock": Timed("zero3", shares=False),
    "zero3-ours": Timed("zero3", shares=True),
    "zero2-stock": Timed("zero2", shares=False),
    "zero2-ours": Timed("zero2", shares=True),
    "lora-no-drafts": Timed("lora", True, ("decoding.draft_tokens=0",), spare=True),
    "lora-vllm": Timed("lora", False, ("rollout=vllm",), spare=True),
    "lora-batching": Timed("lora", False, ("trainer.use_transformers_continuous_batching=true",), spare=True),
    "lora-compiled": Timed("lora", True, ("decoding.compile=true",), spare=True),
}
NAMES = ("tests", "model", *TIMED)
GROUPS = ("lora", "zero2", "zero3")


def choose(asked: list[str] | None, has_model: bool) -> list[str]:
    """A strategy's name stands for its stock run and ours. The model is made first if a run needs it."""
    chosen = set(asked or ["tests", *TIMED])
    chosen |= {f"{group}-{side}" for group in GROUPS if group in chosen for side in ("stock", "ours")}
    if chosen & TIMED.keys() and not has_model:
        chosen.add("model")
    return [name for name in NAMES if name in chosen]
