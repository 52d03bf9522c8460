"""`dataset=episodes`: empty rows, for an environment that draws each task itself."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from grpo_recipes.core.example import Example


def generate(rows: Annotated[int, Field(ge=1, le=1_000_000)] = 1000, prompt: str = "") -> Iterator[Example]:
    return (Example(str(number), [{"role": "user", "content": prompt}]) for number in range(rows))
