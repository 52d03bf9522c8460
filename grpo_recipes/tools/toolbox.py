"""A run's live tools, and which of them each row gets."""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from grpo_recipes.config.schema import Tool, Tools
from grpo_recipes.config.targets import bind, locate
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.tools.provider import Provider
from grpo_recipes.tools.python import PythonTools

_NOT_THE_TASK = ("prompt", "id", "environment")


class Toolbox:
    """Building it checks the settings, and starts no server."""

    def __init__(self, tools: Tools) -> None:
        self.providers = [_provider(key, settings) for key, settings in tools.use.items()]
        self.named_writes = tools.writes
        self.environments = {provider.key: provider for provider in self.providers if provider.is_environment}
        # Two environments may have a name in common, as long as each row chooses one of them.
        always = [p for p in self.providers if isinstance(p, PythonTools) and not p.is_environment]
        by_name(always)
        for environment in self.environments.values():
            if isinstance(environment, PythonTools):
                by_name([*always, environment])

    @property
    def reads_columns(self) -> bool:
        return len(self.environments) > 1 or any(provider.reads_columns for provider in self.providers)

    @property
    def observes(self) -> bool:
        return any(provider.has_reset for provider in self.providers)

    @property
    def has_outcome(self) -> bool:
        return any(provider.has_state or provider.has_reward for provider in self.providers)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for provider in self.providers for name in provider.schemas))

    def try_out(self) -> None:
        for provider in self.providers:
            provider.try_out()

    def writes(self, provider: Provider, name: str) -> bool | None:
        """What the person says comes before what the tools say. None where neither does."""
        return provider.writes(name) if self.named_writes is None else name in self.named_writes

    def providers_for(self, example: Example) -> list[Provider]:
        chosen = example.columns.get("environment")
        if len(self.environments) < 2 or chosen in (None, ""):
            return self.providers
        if not (isinstance(chosen, str) and chosen in self.environments):
            raise InputError(
                f"The example {example.id} asks for the environment {chosen!r}, which is not under tools.use. "
                + suggestion(chosen, self.environments)
            )
        return [provider for provider in self.providers if provider.key == chosen or not provider.is_environment]

    def runners(self, example: Example) -> tuple[dict[str, Provider], Provider | None]:
        """Who runs each of the row's tools, and who takes the calls of any other name."""
        providers = self.providers_for(example)
        named = by_name(providers)
        for provider in providers:
            if provider.takes_any_call:
                return named, provider
        unknown = [tool["name"] for tool in _all_tools(example) if tool["name"] not in named]
        if unknown:
            raise InputError(
                f"tools: the example {example.id} brings tools of its own, and nothing under tools.use runs "
                f"{unknown[0]}. {suggestion(unknown[0], named)} To compare calls with gold ones and not run them, use "
                "tools=none."
            )
        return named, None

    def equip(self, example: Example) -> Example:
        """The example with the tools that the model is shown. Those that it names only get their descriptions."""
        named, _ = self.runners(example)

        def whole(tools: Sequence[ToolSchema]) -> list[ToolSchema]:
            bare = {tool["name"] for tool in tools if not tool.get("description")} & named.keys()
            return [named[t["name"]].schemas[t["name"]] if t["name"] in bare else t for t in tools]

        later = {tool["name"] for turn in example.user_turns for tool in turn.get("tools", ())}
        turns = [turn | {"tools": whole(turn["tools"])} if "tools" in turn else turn for turn in example.user_turns]
        tools = whole(example.tools or [{"name": name} for name in named if name not in later])
        makes_the_task = any(provider.reads_columns for provider in self.providers_for(example))
        # A log's other columns, such as a rating, must not part conversations with one request.
        scenario = _scenario(example) if makes_the_task and not is_conversation(example.answer) else ""
        return replace(example, tools=tools, user_turns=turns, scenario=scenario)


def by_name(providers: Sequence[Provider]) -> dict[str, Provider]:
    found: dict[str, Provider] = {}
    for provider in providers:
        for name in provider.schemas:
            first = found.setdefault(name, provider)
            if first is not provider:
                rows_can_choose = first.is_environment and provider.is_environment
                choice = ", or give each row a column `environment`" if rows_can_choose else ""
                raise InputError(f"tools.use: two tools are called {name}. Rename one{choice}.")
    return found


def _provider(key: str, settings: Tool) -> Provider:
    where = f"tools.use.{key}"
    target = locate(settings.target, where)
    if not (inspect.isclass(target) and issubclass(target, Provider)):
        return PythonTools(key, settings)
    provider = bind(settings, where)()
    provider.key, provider.settings = key, settings
    return provider


def _all_tools(example: Example) -> Iterator[ToolSchema]:
    yield from example.tools
    for turn in example.user_turns:
        yield from turn.get("tools", ())


def _scenario(example: Example) -> str:
    """A row with nothing but its prompt stands for one draw of the environment's own."""
    task = {name: cell for name, cell in example.columns.items() if name not in _NOT_THE_TASK}
    return hashlib.sha256(json.dumps(task or example.id, sort_keys=True).encode()).hexdigest()[:12]
