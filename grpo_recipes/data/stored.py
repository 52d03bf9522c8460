"""Reads back what a run has stored: the examples of its splits, and its model's transcripts on the held-out ones."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from grpo_recipes.chat.prompts import with_observation
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, example_json
from grpo_recipes.data.columns.mapping import SPLIT_GROUP
from grpo_recipes.data.files.row import Cells
from grpo_recipes.data.parsing.messages import as_context, read_demonstration
from grpo_recipes.data.parsing.values import BadRow, Unwanted, check_storable
from grpo_recipes.store.folder import RunFolder

_EXAMPLE = TypeAdapter(Example)
_FIELDS = frozenset(field.name for field in dataclasses.fields(Example))
_ALWAYS = frozenset(("id", "messages", "tools", "answer"))
_OF_A_SAMPLE = frozenset(("id", "split", "prompt", "answer", "before", "after"))


def is_stored(row: Cells) -> bool:
    """A split's line has the rendered `prompt` beside the messages. One of the verb `data` has none."""
    if not (_ALWAYS <= row.keys() <= {*_FIELDS, "prompt", SPLIT_GROUP}):
        return False
    match dict(row):
        case {"prompt": str(), "messages": [dict(), *_], "tools": list()}:
            return True
        # With tools, it is read and checked like anybody's row of calls.
        case {"messages": [*_, {"role": "user"}], "tools": [], "answer": answer}:
            return not isinstance(answer, list) and _fault(row) is None
    return False


def stored_example(row: Cells) -> Example:
    """It is taken as it is, since its task's instruction and its answer's form are in it already."""
    fault = _fault(row)
    if fault:
        raise BadRow(f"is not as a run stores it ({fault})")
    fields: dict[str, Any] = {name: row[name] for name in list(row) if name in _FIELDS}
    check_storable(fields)
    return Example(**fields)


class Transcripts:
    """The lines of eval_samples.jsonl have only a rendered prompt, so their messages come from the run's `data/`."""

    def __init__(self, folder: Path, as_episodes: bool) -> None:
        self._folder = RunFolder(folder)
        self._as_episodes = as_episodes
        self._examples = functools.cache(self._read_split)

    @staticmethod
    def matches(row: Cells) -> bool:
        return row.keys() >= _OF_A_SAMPLE and isinstance(dict.get(row, "after"), dict)

    def cells(self, row: Any) -> Cells:
        """The example with the model's own answer as its demonstration, or an episode as a logged conversation."""
        answer = row["after"]
        if not answer.get("correct"):
            raise Unwanted("a transcript that was not judged correct")
        example = self._examples(str(row["split"])).get(row["id"])
        if not example:
            raise BadRow(f"its example is not in {self._folder.data}")
        episode = answer.get("episode")
        if episode and not self._as_episodes:
            opening = with_observation(example, episode.get("outcome", {}).get("observation")).messages
            return {"id": example.id, "tools": example.tools, "messages": as_context(opening) + episode["messages"]}
        replies = read_demonstration(episode["messages"] if episode else answer.get("completion"))
        return example_json(dataclasses.replace(example, demonstration=replies)) | {"prompt": row["prompt"]}

    def _read_split(self, name: str) -> dict[str, Example]:
        if not name.isalpha() or not self._folder.split(name).is_file():
            raise InputError(
                f"dataset: a run's transcripts need its examples, and {self._folder.split(name)} is missing. "
                "Name the file inside the run's folder."
            )
        return {row.example.id: row.example for row in self._folder.read_split(name)}


def _fault(row: Cells) -> str | None:
    try:
        _EXAMPLE.validate_python({name: cell for name, cell in row.items() if name in _FIELDS})
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return None
