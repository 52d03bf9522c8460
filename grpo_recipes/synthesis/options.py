"""The options of the verb `synthesize`. They are no settings of a run."""

from pydantic import Field

from grpo_recipes.config.schema import Positive, Section, Text


class Options(Section):
    out: Text
    # By default 200, or all of the person's own prompts.
    rows: Positive | None = None
    # Files, with what `reset` is given and with real requests that show the style.
    states: Text | None = None
    examples: Text | None = None
    # How often each task is worded.
    variants: Positive = Field(2, le=8)
    # For the whole file, with what earlier commands have spent on it.
    budget: float | None = Field(None, gt=0)
    budget_tokens: Positive | None = None
    # For a reward that only grades, as an LLM judge does.
    min_reward: float = 0.7
    dry_run: bool = False
