"""`--json`: one document on standard output, however the command ends."""

import json
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from grpo_recipes.api.runs import OpenedRun
from grpo_recipes.cli.records import reserved_output
from grpo_recipes.core.errors import first_line
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.system.secrets import redact

JSON_VERBS = ("check", "eval", "status", "compare", "train", "resume")


@dataclass(frozen=True)
class Ending:
    """How a command ended. `document` is what --json adds to the exit status and the errors."""

    exit_status: int
    document: dict[str, Any] = field(default_factory=dict)
    errors: tuple[str, ...] = ()


def ending_of(result: Result) -> Ending:
    folder = RunFolder(result.folder)
    if result.status != "dry_run":
        result = OpenedRun.of(folder)
    return Ending(result.exit_status, vars(result))


def print_as_json(command: Callable[[], Ending]) -> int:
    with reserved_output() as output:
        try:
            ending = command()
        except KeyboardInterrupt:
            ending = Ending(130, errors=("interrupted by SIGINT",))
        except SystemExit as error:
            ending = Ending(1, errors=(f"code that the command ran has exited with {error.code}",))
        except Exception as error:
            print(redact(traceback.format_exc()), file=sys.stderr)
            ending = Ending(1, errors=(f"{type(error).__name__}: {first_line(error)}",))
        document = {"exit_status": ending.exit_status, "errors": ending.errors, "warnings": []} | ending.document
        print(json.dumps(_plain(document), indent=2, allow_nan=False), file=output)
    return ending.exit_status


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, dict):
        return {redact(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | Path):
        return redact(str(value))
    return value
