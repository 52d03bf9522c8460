"""Each module here knows one vendor's API, and may have these functions. Each gives None for what is not its own.

- `part(block)`: a piece of a message, as a `Part`.
- `tools(entry)`: the tools in one entry of a list of tools.
- `request(body)`: the cells `messages`, `tools` and `system` of a request, whose keys are written as columns' names.
- `reply(body)`: the messages of a response, and the reason why it ended.
"""

import functools
from collections.abc import Callable
from typing import Any

from grpo_recipes.data.discovery import modules_in


def ask(question: str, value: dict[str, Any]) -> Any:
    """The first vendor's answer."""
    return next((found for function in _functions(question) if (found := function(value)) is not None), None)


@functools.cache
def _functions(name: str) -> list[Callable[[dict[str, Any]], Any]]:
    return [getattr(module, name) for module in modules_in(__name__).values() if hasattr(module, name)]
