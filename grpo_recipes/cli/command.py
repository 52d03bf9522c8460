"""A command line, once its verb and flags are taken off."""

from dataclasses import dataclass, replace

from grpo_recipes.config.typed_values import text_of
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import Result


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
        given = [text for text in self.overrides if text.lstrip("+").startswith(f"{key}=")]
        rest = replace(self, overrides=[text for text in self.overrides if text not in given])
        value = text_of(given[-1]) if given else None
        return value, rest


def exit_status(result: Result) -> int:
    return {"stopped": 3, "failed": 1}.get(result.status, 0)
