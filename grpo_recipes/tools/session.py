"""One episode's use of the tools and of the row's script. A failed call becomes a message for the model."""

import json
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from grpo_recipes.chat.calls import Call
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.episode import EnvironmentLost, Outcome, ToolUse
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, Message, user_message
from grpo_recipes.data.tool_errors import is_error
from grpo_recipes.sandbox.runner import SandboxError
from grpo_recipes.system.parallel import share_of_cores
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.time_limit import Gate
from grpo_recipes.tools.provider import Environment, Provider
from grpo_recipes.tools.toolbox import Toolbox

MALFORMED = "the call is not a JSON object with a name and arguments"
_CUT = " [cut off]"
# Programs compute where other calls wait, and too many at once would all exceed their time.
_PROGRAMS = Gate(share_of_cores())


class ToolSession:
    """Once it has a `problem`, the environment is lost, and the episode must end."""

    def __init__(self, toolbox: Toolbox, example: Example, max_output_chars: int, seed: str = "") -> None:
        self._example, self._limit = example, max_output_chars
        self._toolbox = toolbox
        self._is_logged = is_conversation(example.answer)
        # A logged conversation always begins as its replay did.
        self._seed = example.id if self._is_logged else f"{example.id}:{seed}"
        self._providers = toolbox.providers_for(example)
        self._named, self._other = toolbox.runners(example)
        self._opened: dict[Provider, Environment] = {}
        self._initial_state: Any = None
        self._latest_state: Any = None
        self._user_turn = 0
        # The tools that the model has been shown so far.
        self.tools = list(example.tools or toolbox.equip(example).tools)
        self.calls: list[ToolUse] = []
        self.observation: str | None = None
        self.problem: str | None = None

    def start(self) -> None:
        for provider in self._providers:
            if provider.is_environment and not self.problem:
                self._environment(provider)
        self._initial_state = self._latest_state = self.read_state()

    def call_all(self, calls: Sequence[Call], most: int) -> list[Message]:
        """The results for one reply. There is at least one, and one for all the calls beyond the `most`."""
        results = [self.call(call.name, call.arguments) for call in calls[:most]]
        if len(calls) > most or not calls:
            results.append(self.refuse(f"only {most} calls of one reply are run" if calls else MALFORMED))
        named = zip([*(call.name for call in calls), None], results, strict=False)
        return [Message(role="tool", content=text, name=name) for name, text in named]

    def call(self, name: str, arguments: JsonObject) -> str:
        listed = [tool["name"] for tool in self.tools]
        provider = self._named.get(name, self._other)
        is_not_shown_yet = name in self._named and name not in listed
        if not provider or is_not_shown_yet:
            return self.refuse(f"there is no such tool. The tools are: {', '.join(listed)}")
        environment = self._environment(provider)
        with _PROGRAMS.entered() if "sandbox" in provider.settings.options else nullcontext():
            started = time.perf_counter()
            text, failed = self._result(provider, lambda: environment.call(name, arguments))
        use = ToolUse(name, failed, time.perf_counter() - started, provider.settings.price, arguments, self._user_turn)
        if self._is_logged:
            # Many tools report an error as an ordinary result, and the log's own results were read in the same way.
            use = replace(use, failed=failed or is_error(text), changed_state=self._has_changed_state(provider, name))
        if not self.problem:
            self.calls.append(use)
        return self._bounded(text)

    def refuse(self, reason: str) -> str:
        self.calls.append(ToolUse(None, True, 0.0, 0.0, {}, self._user_turn))
        return self._bounded(f"Error: {reason}.")

    def next_user_turn(self) -> Message | None:
        """What the row has the user say after a reply in words."""
        if self._user_turn == len(self._example.user_turns):
            return None
        turn = self._example.user_turns[self._user_turn]
        self._user_turn += 1
        self.tools += turn.get("tools", [])
        return user_message(turn)

    def finish(self) -> Outcome:
        state = self.read_state()
        rewards: list[float | None] = []
        for provider, environment in self._opened.items():
            if provider.has_reward and not self.problem:
                with self._needed(provider, "the reward"):
                    rewards.append(environment.reward())
        self.close()
        known = [reward for reward in rewards if reward is not None]
        instances = (each.instance for provider, each in self._opened.items() if provider.is_environment)
        instance = next((instance for instance in instances if instance is not None), None)
        total = sum(known) if known else None
        outcome = Outcome(self.observation, self._initial_state, state, total, self.problem, instance)
        for environment in self._opened.values():
            weakref.finalize(outcome, environment.release)
        return outcome

    def close(self) -> None:
        for environment in self._opened.values():
            environment.close()

    def _result(self, provider: Provider, call: Callable[[], str]) -> tuple[str, bool]:
        if self.problem:
            return "", False
        try:
            return call(), False
        except SandboxError:
            raise  # The model would be blamed for it otherwise.
        except EnvironmentLost as error:
            self.problem = redact(f"{provider.where}: {error}")
            return "", True
        except Exception as error:
            return f"Error: {str(error) or type(error).__name__}", True

    def _environment(self, provider: Provider) -> Environment:
        if provider not in self._opened:
            environment = self._opened[provider] = provider.open(self._example, self._seed)
            with self._needed(provider, "reset"):
                observation = environment.reset()
                if observation:
                    self.observation = _as_text((self.observation or "") + observation)
        return self._opened[provider]

    def _has_changed_state(self, provider: Provider, name: str) -> bool:
        if not provider.has_state or self._toolbox.writes(provider, name) is False:
            return False
        before = self._latest_state
        self._latest_state = self.read_state()
        return bool(self._latest_state != before)

    def read_state(self) -> Any:
        """With several environments, it has the state of each under its name."""
        states = {}
        for provider, environment in self._opened.items():
            if provider.has_state and not self.problem:
                with self._needed(provider, "reading the state"):
                    states[provider.key] = json.loads(redact(json.dumps(environment.state())))
        return states if len(states) > 1 else next(iter(states.values()), None)

    @contextmanager
    def _needed(self, provider: Provider, step: str) -> Iterator[None]:
        try:
            yield
        except (InputError, SandboxError):
            raise
        except EnvironmentLost as error:
            self.problem = redact(f"{provider.where}: {error}")
        except Exception as error:  # It is the person's code.
            self.problem = redact(f"{provider.where}: {step} failed with {type(error).__name__} ({first_line(error)})")

    def _bounded(self, text: str) -> str:
        text = _as_text(text)
        if len(text) > self._limit:
            text = text[: max(self._limit - len(_CUT), 0)] + _CUT
        return text[: self._limit]


def _as_text(text: str) -> str:
    return redact(text).encode(errors="replace").decode()
