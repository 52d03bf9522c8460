"""The seam between episodes and whatever runs their calls: a function, a class or a server."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.config.schema import Tool
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding
from grpo_recipes.core.messages import JsonObject, ToolSchema


class Environment:
    """What one episode has of a provider. Every method keeps the provider's time limit."""

    # The person's own object, if there is one.
    instance: Any = None

    def reset(self) -> str | None:
        """Returns the first observation."""
        return None

    def call(self, name: str, arguments: JsonObject) -> str:
        """Any exception but EnvironmentLost is a message for the model."""
        raise NotImplementedError

    def state(self) -> Any:
        return None

    def reward(self) -> float | None:
        return None

    def close(self) -> None:
        pass

    def release(self) -> None:
        """No reward will look at the instance any more. This may be called from any thread, and must not wait."""


class Provider:
    """One entry under `tools.use`. Building it starts nothing."""

    key: str
    settings: Tool
    # It is reset for each episode, and a row's column `environment` can choose it.
    is_environment = False
    # It may make the task from the row's columns.
    reads_columns = False
    has_reset = False
    has_state = False
    has_reward = False
    # It runs the tools that a row brings, whatever their names.
    takes_any_call = False
    # What a remote job must install for it.
    requirements: tuple[str, ...] = ()

    @property
    def where(self) -> str:
        return f"tools.use.{self.key}"

    @property
    def schemas(self) -> dict[str, ToolSchema]:
        raise NotImplementedError

    def writes(self, name: str) -> bool | None:
        """Whether the tool changes something. None where that is not known."""
        return None

    def try_out(self) -> None:
        """Raises InputError if no episode could use it. No tool is called, since a call may cost money."""

    def findings(self, runs_here: bool) -> Iterator[Finding]:
        """What else a person should know before a launch."""
        yield from ()

    def describe(self) -> list[str]:
        return [", ".join(self.schemas)] if self.schemas.keys() - {self.key} else []

    def open(self, example: Example, seed: str) -> Environment:
        raise NotImplementedError
