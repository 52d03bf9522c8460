"""`dataset=bfcl`: the Python categories of the Berkeley Function Calling Leaderboard."""

import re
from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.example import Dropped, Example, Item, Note
from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.core.paths import LocalPath
from grpo_recipes.core.tool_schema import names_in
from grpo_recipes.data import bfcl_multi_turn
from grpo_recipes.data.files.arrow_rows import hub_failure
from grpo_recipes.data.files.row import Cells, id_text
from grpo_recipes.data.files.source import Source
from grpo_recipes.data.parsing.messages import read_messages
from grpo_recipes.data.parsing.tools import read_tools
from grpo_recipes.data.parsing.values import BadRow, check_storable, parsed_list
from grpo_recipes.data.rows import Mapper, map_rows
from grpo_recipes.data.tool_calls import KNOWN_COLUMNS
from grpo_recipes.rewards.tool_call.allowed import first_allowed

_FILE = re.compile(r"BFCL_v\d+_(\w+)\.jsonl?")
_SUPPORTED = re.compile(r"(live_)?(simple(_python)?|multiple|parallel(_multiple)?|irrelevance)")
_ANSWERS = "possible_answer"


def is_bfcl(path: Path) -> bool:
    return any(_FILE.fullmatch(file.name) for file in (path.iterdir() if path.is_dir() else [path]))


def load(
    hub_id: str = "gorilla-llm/Berkeley-Function-Calling-Leaderboard",
    path: LocalPath | None = None,
    categories: list[str] | None = None,
) -> Iterator[Item]:
    multi_turn = [name for name in categories or () if name.startswith("multi_turn")]
    categories = [name for name in categories or () if name not in multi_turn]
    if multi_turn:
        yield from bfcl_multi_turn.load(multi_turn, path)
        if not categories:
            return
    location = Path(path).expanduser() if path else _download(hub_id)
    if location.is_dir():
        files = {_category(file): file for file in sorted(location.iterdir()) if _category(file)}
    else:
        files = {_category(location) or "simple": location}
    usable = [name for name in files if _SUPPORTED.fullmatch(name)]
    if not usable:
        raise InputError(
            f"dataset.path={location}: has no BFCL_*.json file of a single-turn Python category. For multi-turn "
            "ones, use dataset=bfcl and name them in dataset.categories."
        )
    for name in categories:
        if name not in usable:
            raise InputError(f"dataset.categories: {name} is not there or not supported. {suggestion(name, usable)}")
    others = sorted(files.keys() - usable)
    if others and not categories:
        yield Note(f"BFCL's {', '.join(others)} need checkers of their own and are left out")
    for name in categories or usable:
        yield from map_rows(Source(str(files[name]), KNOWN_COLUMNS), _mapper(files[name]))


def _category(file: Path) -> str:
    match = _FILE.fullmatch(file.name)
    return match[1] if match else ""


def _download(hub_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(hub_id, repo_type="dataset", allow_patterns=["BFCL_*.json", f"{_ANSWERS}/*"]))
    except Exception as error:  # The Hub's clients raise many unrelated types for the same few causes.
        raise hub_failure(hub_id, error) from error


def _mapper(questions: Path) -> Mapper:
    file = questions.parent / _ANSWERS / questions.name
    rows = Source(str(file), ("id", "ground_truth")).rows() if file.exists() else ()
    truths = {id_text(row.values.get("id")): row.values.get("ground_truth") for row in rows}

    def mapper(row_id: str, values: Cells) -> Iterator[Example | Dropped]:
        truth = [] if "irrelevance" in row_id else truths.get(row_id, values.get("ground_truth"))
        if truth is None:
            raise BadRow(f"{file} has no answer for {row_id}")
        turns = parsed_list(values.get("question"), "`question`")
        if len(turns) != 1 and any(isinstance(turn, list) for turn in turns):
            raise BadRow("has several turns, which need BFCL's own checker")
        messages = read_messages(turns[0] if turns and isinstance(turns[0], list) else turns, "`question`")
        tools = read_tools(values.get("function"), "`function`")
        if not messages:
            raise BadRow("lacks `question`")
        check_storable([messages, tools, truth])
        yield Example(
            row_id, [*messages], tools, [_call(entry, tools) for entry in parsed_list(truth, "`ground_truth`")]
        )

    return mapper


def _call(entry: object, tools: list[ToolSchema]) -> FunctionCall:
    """`arguments` is one right call. `allowed` has every value that counts, and "" where one may be left out."""
    name, choices = next(iter(entry.items())) if isinstance(entry, dict) and entry else (None, None)
    if not isinstance(choices, dict) or not all(isinstance(values, list) for values in choices.values()):
        raise BadRow("`ground_truth` must map a tool's name to the lists of its arguments' values")
    schema = next((tool["parameters"] for tool in tools if tool["name"] == name), {})
    required, properties = (names_in(schema.get(key)) for key in ("required", "properties"))
    allowed = {
        key: [value for value in values if value != "" or key not in required] or values
        for key, values in choices.items()
        if key in properties or "" not in values
    }
    return {"name": str(name), "arguments": first_allowed(allowed), "allowed": allowed}
