"""A command line, once its verb and flags are taken off."""

from dataclasses import dataclass, replace

from grpo_recipes.config.typed_values import take
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.run import Run


@dataclass(frozen=True)
class Command:
    overrides: list[str]
    config_dir: str | None = None
    config_name: str = "config"
    paths: tuple[str, ...] = ()

    def compose(self) -> Run:
        return compose_run(self.overrides, self.config_dir, self.config_name)

    def take(self, key: str) -> tuple[str | None, "Command"]:
        """An override's text, and the command without it."""
        value, rest = take(self.overrides, key)
        return value, replace(self, overrides=rest)
