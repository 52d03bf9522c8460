"""What every dataset mapper yields."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import JsonValue

from grpo_recipes.core.messages import Message, ToolSchema, UserTurn

_OPTIONAL = ("demonstration", "columns", "user_turns", "scenario", "checked_only", "synthesized_by", "synthesized_task")


@dataclass(frozen=True)
class Example:
    """One prompt and its hidden answer. `answer` is JSON of the task's own shape: for tool calling, `FunctionCall`s.

    `demonstration` has the replies that a supervised stage teaches, with any tool results between them. `columns` has
    the row's other columns, for the rewards. In an episode, each of the `user_turns` follows a reply in words.
    `scenario` tells apart rows with one request whose environments begin differently. The answer of a row that is
    `checked_only` serves the rewards, and is never shown to the model.
    """

    id: str
    messages: list[Message]
    tools: list[ToolSchema] = field(default_factory=list)
    answer: Any = None
    demonstration: list[Message] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    user_turns: list[UserTurn] = field(default_factory=list)
    scenario: str = ""
    checked_only: bool = False
    # The teacher that wrote the row, and the task that the row is one wording of.
    synthesized_by: str = ""
    synthesized_task: str = ""


def last_request(example: Example) -> str:
    requests = [message["content"] for message in example.messages if message["role"] == "user"]
    return requests[-1] if requests else ""


def example_json(example: Example) -> dict[str, Any]:
    return {key: value for key, value in vars(example).items() if value or key not in _OPTIONAL}


@dataclass(frozen=True)
class RenderedExample:
    """An example with the exact text that the model is given for it."""

    example: Example
    prompt: str


def answer_file(example: Example) -> str | None:
    """A file that the reward reads, such as a database. It travels with a remote job."""
    file = example.answer.get("file") if isinstance(example.answer, dict) else None
    return file if isinstance(file, str) else None


def portable_answer(answer: JsonValue) -> JsonValue:
    """Without the folder of its file, which differs from one machine to the next."""
    if not isinstance(answer, dict):
        return answer
    file = answer.get("file")
    return answer | {"file": Path(file).name} if isinstance(file, str) else answer


@dataclass(frozen=True)
class Dropped:
    """A row that gives no example. Rows are counted by `reason`; `detail` marks a broken row and says where it is."""

    id: str
    reason: str
    detail: str | None = None


@dataclass(frozen=True)
class Note:
    """Something about the whole source that a person should know."""

    text: str
    warns: bool = False


@dataclass(frozen=True)
class Placement:
    """What a dataset knows about where an example belongs. Examples of one `group` stay on one side of the split.

    So do those of one `conversation`, which a log has spread over several rows.
    """

    id: str
    side: Literal["train", "held_out"] | None = None
    group: str | None = None
    conversation: str | None = None


Item = Example | Dropped | Note | Placement


@dataclass(frozen=True)
class Collection:
    examples: list[Example]
    dropped: list[Dropped]
    notes: list[str] = field(default_factory=list, compare=False)
    warnings: list[str] = field(default_factory=list, compare=False)
    placements: dict[str, Placement] = field(default_factory=dict, compare=False)

    def dropped_by_reason(self) -> Counter[str]:
        return Counter(row.reason for row in self.dropped)
