"""Calls a function that was written for TRL or for verl, with the arguments that it would get there."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, Literal

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.rewards.term import BatchReward, Job, Samples, as_messages

Form = Literal["ours", "trl", "verl"]
Encoder = Callable[[str], list[int]]

# Outside training a reward is told that no step has passed, so that both evaluations use the same rule.
_OUTSIDE_TRAINING = {
    "trainer_state": SimpleNamespace(global_step=0, max_steps=1, epoch=0.0, num_train_epochs=1, log_history=[]),
    "log_extra": lambda column, values: None,
    "log_metric": lambda name, value: None,
}
_FROM_TRL = {"prompts", "completions", "completion_ids", "environments", *_OUTSIDE_TRAINING}
_ONLY_IN_TRL = {"completions", "completion_ids", "environments"}
# Where the rows have no such column, these are the example's answer.
ANSWER_NAMES = ("answer", "solution", "ground_truth")
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def form_of(function: Callable[..., Any]) -> Form:
    names = inspect.signature(function).parameters.keys()
    if "example" in names and not names & {"prompts", "completion_ids"}:
        return "ours"
    if "solution_str" in names:
        return "verl"
    return "trl" if names & _ONLY_IN_TRL else "ours"


def columns_named(function: Callable[..., Any], required: bool = False) -> list[str]:
    """The columns among the parameters of a function in TRL's form."""
    parameters = inspect.signature(function).parameters.values()
    wanted = (p.name for p in parameters if p.kind in _BY_NAME and (p.default is p.empty or not required))
    return [name for name in wanted if name not in {*_FROM_TRL, "self"}]


def find_column(example: Example, name: str) -> str | None:
    """A table's header may differ from a parameter in case and spaces."""
    if name in example.columns:
        return name
    return next((key for key in example.columns if key.casefold().replace(" ", "_") == name.casefold()), None)


class TrlReward(BatchReward):
    """The function gets the whole batch in one call, so it may compare a group's completions."""

    def __init__(self, function: Callable[..., Any], options: Iterable[str], given_as: str, encode: Encoder) -> None:
        super().__init__()
        self.function = function
        self._options = set(options)
        self._given_as = given_as
        self._encode = encode

    def jobs(self, batch: Samples) -> list[Job]:
        return [Job(list(range(len(batch.completions))), functools.partial(self._call, batch))]

    def _call(self, batch: Samples) -> Any:
        rows = batch.examples
        names = {*columns_named(self.function, required=True), *(name for row in rows for name in row.columns)}
        names |= {name for name in columns_named(self.function) if name in ANSWER_NAMES}
        columns = {
            name: [_cell(row, name) for row in rows] for name in names - self._options - {"prompt", "completion"}
        }
        prompts, completions = zip(*map(self._as_trl_has_them, batch.completions, rows), strict=True)
        given = {"prompts": list(prompts), "completions": list(completions)}
        environments = [each.environment if isinstance(each, Episode) else None for each in batch.completions]
        if any(environment is not None for environment in environments):
            given["environments"] = environments
        outside = _OUTSIDE_TRAINING | {"completion_ids": _Tokens(batch.completions, self._encode)}
        return self.function(**accepted(self.function, columns | outside | batch.training | given))

    def _as_trl_has_them(self, completion: str, example: Example) -> tuple[object, object]:
        text = example.columns.get("prompt")
        is_plain_text = isinstance(text, str) and not isinstance(completion, Episode)
        if self._given_as == "text" or (self._given_as == "auto" and is_plain_text):
            return text or example.messages[-1]["content"], str(completion)
        return [dict(message) for message in example.messages], [dict(message) for message in as_messages(completion)]


def verl_reward(function: Callable[..., Any]) -> Callable[[str, Example], Any]:
    def arguments(completion: str, example: Example) -> dict[str, Any]:
        columns = example.columns
        settings = columns["reward_model"] if isinstance(columns.get("reward_model"), dict) else {}
        given = {
            "data_source": columns.get("data_source"),
            "solution_str": str(completion),
            "ground_truth": settings.get("ground_truth", _cell(example, "ground_truth")),
            "extra_info": dict(columns.get("extra_info") or {}),
        }
        return accepted(function, given)

    def reward(completion: str, example: Example) -> float | None:
        return as_number(function(**arguments(completion, example)))

    async def awaited(completion: str, example: Example) -> float | None:
        return as_number(await function(**arguments(completion, example)))

    return awaited if is_async(function) else reward


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def as_number(value: Any) -> Any:
    """verl's rewards may be a dict, TRL's may be NaN for None, and either may be a tensor."""
    value = value.get("score", value) if isinstance(value, dict) else value
    if not hasattr(value, "__float__"):
        return value
    number = float(value)
    return None if math.isnan(number) else number


def _cell(example: Example, name: str) -> object:
    key = find_column(example, name)
    if key:
        return example.columns[key]
    return example.answer if name in ANSWER_NAMES else None


def accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in arguments.items() if takes_any or name in parameters}


class _Tokens(Sequence[list[int]]):
    """The tokenizer is loaded only for a reward that looks at them."""

    def __init__(self, texts: Sequence[str], encode: Encoder) -> None:
        self._texts = texts
        self._encode = encode

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, place: Any) -> Any:
        texts = self._texts[place]
        return self._encode(texts) if isinstance(texts, str) else list(map(self._encode, texts))
