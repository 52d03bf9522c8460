"""The rows and the settings that teaching the model and timing it have in common."""

from grpo_recipes import Example
from grpo_recipes.data import builtin

TEMPERATURE, COMPLETION_TOKENS = 0.8, 64
SETTINGS = [
    *("dataset=builtin", "~dataset.distractors", "~dataset.tools", "~dataset.hold_out"),
    *("dataset._target_=benchmarks.gpu.task.examples", "augment.decline=0", "method=grpo", "tools=none"),
    *("reward=tool_call_graded", "reward.call_syntax=hermes", "prompt.tool_style=schema", "prompt.max_tokens=2048"),
    *(f"trainer.temperature={TEMPERATURE}", f"trainer.max_completion_length={COMPLETION_TOKENS}"),
]


def examples(rows: int, taught: bool = False) -> list[Example]:
    """Generated rows of about the length of xLAM's. The model is never timed on a row that it was taught."""
    generated = [row for row in builtin.generate(rows=2 * rows, distractors=8) if isinstance(row, Example)]
    return generated[1::2] if taught else generated[0::2]
