"""BFCL's multi-turn categories, from the installed `bfcl-eval`: one example for each case."""

import ast
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from grpo_recipes.chat.forms import calling
from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.example import Example, Item, Placement
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema, UserTurn, user_message
from grpo_recipes.data.files.row import id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow
from grpo_recipes.data.rows import map_rows
from grpo_recipes.rewards.environment.bfcl_multi_turn import CLASSES, Simulator, bfcl_module, package_folder

CATEGORIES = tuple(f"multi_turn_{name}" for name in ("base", "miss_func", "miss_param", "long_context"))
_COLUMNS = ("id", "question", "initial_config", "involved_classes", "missed_function")
# BFCL ends a case in which the model takes more steps than this in one turn.
_MOST_STEPS = 20
# Its gold answers have calls only, and a turn must end with words.
_DONE = "Done."
_CANNOT = "I cannot do that with the tools and the details that I have."


def load(categories: Sequence[str], path: str | None) -> Iterator[Item]:
    """A `path` that has a category's file is read in place of the package's."""
    for name in categories:
        if name not in CATEGORIES:
            raise InputError(f"dataset.categories: {name} is not supported. {suggestion(name, CATEGORIES)}")
        folders = [package_folder() / "data"]
        if path:
            own = Path(path).expanduser()
            folders.insert(0, own if own.is_dir() else own.parent)
        file = next((found for folder in folders for found in sorted(folder.glob(f"BFCL_v*_{name}.json"))), None)
        if not file:
            raise InputError(f"dataset.categories: {folders[-1]} has no file for {name}. Reinstall bfcl-eval.")
        answers = Source(str(file.parent / "possible_answer" / file.name), ("id", "ground_truth")).rows()
        truths = {id_text(row.values.get("id")): row.values.get("ground_truth") for row in answers}
        yield from map_rows(Source(str(file), _COLUMNS), functools.partial(_items, truths, "long_context" in name))


def _items(truths: dict[str, Any], long_context: bool, row_id: str, row: dict[str, Any]) -> Iterator[Item]:
    try:
        yield _example(row_id, row, truths[row_id], long_context)
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
        raise BadRow(f"is not a multi-turn case with its answer ({type(error).__name__}: {error})") from None
    # The four categories are versions of the same 200 conversations.
    yield Placement(row_id, group=f"multi_turn_{row_id.rpartition('_')[2]}")


def _example(row_id: str, row: dict[str, Any], truth: list[list[str]], long_context: bool) -> Example:
    unknown = set(row["involved_classes"]) - set(CLASSES)
    if unknown:
        raise ValueError(f"{min(unknown)} is not one of their classes")
    case = {name: row[name] for name in ("involved_classes", "initial_config")} | {"long_context": long_context}
    simulator = Simulator(case)
    tools = [tool for name in row["involved_classes"] for tool in _tools_of(name)]
    gold = [[_call(text, simulator) for text in turn] for turn in truth]
    turns: list[UserTurn] = []
    for number, messages in enumerate(row["question"]):
        names = (row.get("missed_function") or {}).get(str(number))
        if names:
            text = bfcl_module("constants.default_prompts").DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
            turns.append({"content": text, "tools": [tool for tool in tools if tool["name"] in names]})
            tools = [tool for tool in tools if tool["name"] not in names]
        else:
            turns.append({"content": "\n".join(message["content"] for message in messages)})
    shown = [m for turn, calls in zip(turns, gold, strict=True) for m in _gold_turn(turn, calls, simulator)]
    return Example(row_id, shown[:1], tools, {"gold_calls": gold} | case, shown[1:], user_turns=turns[1:])


def _gold_turn(turn: UserTurn, calls: list[FunctionCall], simulator: Simulator) -> Iterator[Message]:
    """Each call has a reply of its own, since it may depend on an earlier result."""
    yield user_message(turn)
    together = math.ceil(len(calls) / _MOST_STEPS) or 1
    for start in range(0, len(calls), together):
        step = calls[start : start + together]
        yield calling(step)
        yield from (Message(role="tool", content=simulator.call(call["name"], call["arguments"])) for call in step)
    yield {"role": "assistant", "content": _DONE if calls else _CANNOT}


def _call(text: str, simulator: Simulator) -> FunctionCall:
    """The text is parsed and never run. Arguments that it gives by position get their names."""
    call: Any = ast.parse(text.strip(), mode="eval").body
    given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    names = inspect.signature(simulator.methods[call.func.id]).parameters
    return {"name": call.func.id, "arguments": dict(zip(names, map(ast.literal_eval, call.args), strict=False)) | given}


@functools.cache
def _tools_of(kind: str) -> list[ToolSchema]:
    name = bfcl_module("constants.executable_backend_config").MULTI_TURN_FUNC_DOC_FILE_MAPPING[kind]
    lines = (package_folder() / "data/multi_turn_func_doc" / name).read_text(encoding="utf-8").splitlines()
    return read_tools(f"[{','.join(filter(str.strip, lines))}]")
