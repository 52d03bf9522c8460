"""Runs and judges BFCL's multi-turn cases, with the classes and the two checks of the installed `bfcl-eval`.

Its own executor passes each call to eval(). This one looks the method up by name, and gives it JSON values.
"""

import importlib
import inspect
import json
import threading
from collections.abc import Mapping
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.verdict import Verdict

FAILED = "Error during execution: "
CLASSES = (
    *("GorillaFileSystem", "MathAPI", "MessageAPI", "TwitterAPI", "TicketAPI", "TradingBot", "TravelAPI"),
    "VehicleControlAPI",
)
# With larger values, one operation on whole numbers could take hours, and no time limit can interrupt that.
_COSTLY = ("exponent", "precision", "decimal_places")
_LARGEST = 10_000
# The math class sets its precision for the whole process.
_ONE_CALL = threading.Lock()


def package_folder() -> Path:
    spec = find_spec("bfcl_eval")
    if not (spec and spec.submodule_search_locations):
        raise InputError(
            "BFCL's multi-turn categories need the package bfcl-eval, without its many dependencies. Run: "
            "pip install --no-deps bfcl-eval==2026.3.23"
        )
    return Path(spec.submodule_search_locations[0])


def bfcl_module(name: str) -> ModuleType:
    package_folder()
    return importlib.import_module(f"bfcl_eval.{name}")


def is_case(answer: object) -> bool:
    return isinstance(answer, dict) and answer.keys() >= {"gold_calls", "involved_classes", "initial_config"}


class Simulator:
    """The objects of one case."""

    def __init__(self, case: Mapping[str, Any]) -> None:
        config = bfcl_module("constants.executable_backend_config")
        self.instances: dict[str, Any] = {}
        for name in case["involved_classes"]:
            instance = getattr(importlib.import_module(config.CLASS_FILE_PATH_MAPPING[name]), name)()
            if name not in config.STATELESS_CLASSES:
                instance._load_scenario(deepcopy(case["initial_config"].get(name, {})), case["long_context"])
            self.instances[name] = instance
        self.methods = {
            name: getattr(instance, name)
            for instance in self.instances.values()
            for name, member in vars(type(instance)).items()
            if inspect.isfunction(member) and not name.startswith("_")
        }

    def call(self, name: str, arguments: Mapping[str, Any]) -> str:
        """The result in BFCL's own words, since its check of the responses compares text."""
        try:
            if name not in self.methods:
                raise NameError(f"name {name!r} is not defined")
            if any(isinstance(arguments.get(key), int | float) and abs(arguments[key]) > _LARGEST for key in _COSTLY):
                raise ValueError(f"an exponent or a precision may be at most {_LARGEST}")
            # A default that is a list would otherwise carry one episode's changes into all later ones.
            parameters = inspect.signature(self.methods[name]).parameters.values()
            defaults = {p.name: p.default for p in parameters if isinstance(p.default, list | dict)}
            with _ONE_CALL:
                return _as_text(self.methods[name](**deepcopy(defaults | dict(arguments))))
        except Exception as error:
            return f"{FAILED}{error}"


def judge(episode: Episode, case: Mapping[str, Any]) -> Verdict:
    """After each turn that has gold calls, the state must be the gold one, and each gold result must have been seen."""
    checks = bfcl_module("eval_checker.multi_turn_eval.multi_turn_checker")
    ours, gold = Simulator(case), Simulator(case)
    seen: list[str] = []
    reached = sum(message["role"] == "user" for message in episode.messages)
    finished = reached + (episode.ending in ("answered", "malformed_call"))
    for turn, expected in enumerate(case["gold_calls"]):
        made = [call for call in episode.calls if call.name and call.user_turn == turn]
        seen += [ours.call(str(call.name), call.arguments) for call in made]
        results = [gold.call(call["name"], call["arguments"]) for call in expected]
        if turn >= finished:
            return Verdict(False, mistake="unfinished")
        if expected and not made:
            return Verdict(False, mistake="no_call")
        if expected and not _is_same_state(checks, ours, gold):
            return Verdict(False, mistake="wrong_state")
        if not checks.response_checker(seen, results, turn)["valid"]:
            return Verdict(False, mistake="missing_result")
    return Verdict(True)


def _is_same_state(checks: ModuleType, ours: Simulator, gold: Simulator) -> bool:
    try:
        return bool(checks.state_checker(ours.instances, gold.instances)["valid"])
    except RecursionError:  # A folder can be copied into itself.
        return False


def _as_text(result: object) -> str:
    try:
        return json.dumps(result) if type(result) is dict else str(result)
    except (TypeError, ValueError):
        return str(result)
