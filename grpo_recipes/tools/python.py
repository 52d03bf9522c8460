"""Tools that are written in Python: a function, or a class in our form or in that of TRL's `environment_factory`."""

import inspect
import json
import math
import random
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from grpo_recipes.config.schema import Tool
from grpo_recipes.config.targets import bind, locate
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.rewards.foreign import accepted
from grpo_recipes.system.time_limit import Caller, Gate
from grpo_recipes.tools.provider import Environment, Provider
from grpo_recipes.tools.signatures import Signature, read_signature
from grpo_recipes.tools.snapshots import snapshot

_RESERVED = ("reset", "get_reward", "close")
# Python's random numbers belong to the whole process, so one reset at a time can have them seeded.
_ONE_RESET = Gate(1)


class PythonTools(Provider):
    def __init__(self, key: str, settings: Tool) -> None:
        self.key, self.settings = key, settings
        target = locate(settings.target, self.where)
        self.kind = _class_of(target)
        self.target = bind(settings, self.where, complete=self.kind is not None)
        self.reads_columns = _is_in_trls_form(self.kind)
        self.has_reset, self.has_reward = hasattr(self.kind, "reset"), hasattr(self.kind, "get_reward")
        self.takes_any_call = hasattr(self.kind, "_call_tool")
        self.signatures: dict[str, Signature] = {}
        self.methods: dict[str, str] = {}
        # As in TRL, an instance is built once and reset often.
        self.idle: list[tuple[Any, Caller]] = []
        if not self.kind:
            self.signatures[key] = read_signature(key, target, settings.options, self.where)
            return
        for method, function in inspect.getmembers(self.kind, inspect.isfunction):
            if method == "__call__" or not (method.startswith("_") or method in _RESERVED):
                name = key if method == "__call__" else method
                self.methods[name] = method
                self.signatures[name] = read_signature(name, function, {"self"}, self.where, self.reads_columns)
        if not (self.methods or self.takes_any_call):
            raise InputError(f"{self.where}: {settings.target} has no public method for the model to call.")
        is_a_function = list(self.methods.values()) == ["__call__"] and not self.has_reset
        self.is_environment = self.has_state = not is_a_function

    def __del__(self) -> None:
        for _, caller in getattr(self, "idle", ()):
            caller.stop()

    @property
    def schemas(self) -> dict[str, ToolSchema]:
        return {name: signature.schema for name, signature in self.signatures.items()}

    def writes(self, name: str) -> bool | None:
        """Our own functions, such as the calculator, change nothing."""
        is_ours = self.settings.target.startswith(f"{__package__}.")
        return False if is_ours and not self.has_state else None

    def try_out(self) -> None:
        """What is slow the first time, such as an index, then does not count against a call."""
        try:
            if self.kind:
                caller = Caller(24 * 3600, self.reads_columns)
                caller(getattr(caller(deepcopy(self.target)), "close", lambda: None))
                caller.stop()
        except InputError:
            raise
        except Exception as error:  # It is the person's code.
            raise InputError(f"{self.where} cannot be built: {type(error).__name__}: {first_line(error)}.") from error

    def open(self, example: Example, seed: str) -> Environment:
        return _Instance(self, example, seed)


class _Instance(Environment):
    def __init__(self, tools: PythonTools, example: Example, seed: str) -> None:
        self._tools, self._example, self._seed = tools, example, seed
        self._caller = Caller(tools.settings.timeout_seconds, tools.reads_columns)
        self._is_sound = False
        with suppress(IndexError):
            self.instance, self._caller = tools.idle.pop()

    def reset(self) -> str | None:
        """From copies of the settings and of the example."""
        tools = self._tools
        example = deepcopy(self._example)
        if tools.kind and self.instance is None:
            self.instance = self._caller(deepcopy(tools.target))
        reset = getattr(self.instance, "reset", None)
        if not reset:
            return None
        if tools.reads_columns:
            row = {"prompt": example.messages} | example.columns
            row = {name: cell for name, cell in row.items() if (name, cell) != ("environment", tools.key)}
            with _ONE_RESET.entered(), _seeded(self._seed):
                observation = self._caller(lambda: reset(**accepted(reset, row)))
        else:
            observation = self._caller(lambda: reset(example))
        self._is_sound = True
        return observation if isinstance(observation, str) else _text_of_parts(observation)

    def call(self, name: str, arguments: JsonObject) -> str:
        tools = self._tools
        arguments = deepcopy(arguments)
        if name in tools.signatures:
            function = getattr(self.instance, tools.methods[name]) if tools.kind else tools.target
            given = tools.signatures[name].checked(arguments)
            result = self._caller(lambda: function(**given))
        else:
            result = self._caller(lambda: self.instance._call_tool(name, arguments))
        if isinstance(result, str):
            return result
        parts = _text_of_parts(result) if tools.reads_columns else None
        return parts or json.dumps(result, ensure_ascii=False, default=str)

    def state(self) -> Any:
        answer = self._example.answer
        is_judged = is_conversation(answer) or (isinstance(answer, dict) and "expected_state" in answer)
        return self._caller(lambda: snapshot(self.instance, is_judged))

    def reward(self) -> float | None:
        value = self._caller(self.instance.get_reward)
        if value is None:
            return None
        reward = float(value)
        return None if math.isnan(reward) else reward

    def close(self) -> None:
        if hasattr(self.instance, "close"):
            with suppress(Exception):
                self._caller(self.instance.close)
        if not self._can_be_reused():
            self._caller.stop()

    def release(self) -> None:
        if self._can_be_reused():
            self._tools.idle.append((self.instance, self._caller))

    def _can_be_reused(self) -> bool:
        is_intact = self._is_sound and not self._caller.has_timed_out
        return self._tools.reads_columns and is_intact and not hasattr(self.instance, "close")


def _class_of(target: Callable[..., Any]) -> type | None:
    """A function is a factory if it says that it returns an environment."""
    if inspect.isclass(target):
        return target
    with suppress(NameError, TypeError):
        made = typing.get_type_hints(target).get("return")
        if inspect.isclass(made) and hasattr(made, "reset"):
            return made
    return None


def _is_in_trls_form(kind: Any) -> bool:
    """Our `reset` takes the example as its one argument, and TRL's takes the row's columns by their names."""
    if not hasattr(kind, "reset"):
        return False
    parameters = list(inspect.signature(kind.reset).parameters.values())[1:]
    if not parameters or parameters[0].name == "example":
        return not parameters
    required = [p for p in parameters if p.default is p.empty]
    return len(required) > 1 or any(p.kind in (p.VAR_KEYWORD, p.KEYWORD_ONLY) or p.name == "prompt" for p in parameters)


def _text_of_parts(value: Any) -> str | None:
    """TRL allows a list of content parts. Our models read only text."""
    if not (isinstance(value, list) and value and all(isinstance(part, dict) for part in value)):
        return None
    if not all(part.get("type") in ("text", "image") and part["type"] in part for part in value):
        return None
    return "".join(str(part["text"]) if part["type"] == "text" else "[image left out]" for part in value)


@contextmanager
def _seeded(seed: str) -> Iterator[None]:
    """An environment that draws its own task then draws the same one for a whole group, and again after a resume."""
    import numpy

    before, numpy_before = random.getstate(), numpy.random.get_state()
    random.seed(seed.encode(errors="replace"))
    numpy.random.seed(random.getrandbits(32))
    try:
        yield
    finally:
        random.setstate(before)
        numpy.random.set_state(numpy_before)
