"""The verb `chat`: a conversation with a run's model, in the terminal."""

import io
import itertools
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, TextIO

from grpo_recipes.api.runs import one_run
from grpo_recipes.api.stored_settings import evaluating_run
from grpo_recipes.cli.command import Command
from grpo_recipes.cli.help import usage
from grpo_recipes.cli.records import reserved_output
from grpo_recipes.config.schema import Tool
from grpo_recipes.core.errors import InputError, suggestion
from grpo_recipes.core.example import Example, last_request
from grpo_recipes.core.messages import JsonObject, ToolSchema
from grpo_recipes.run.compose import stored_run
from grpo_recipes.run.models import find_model
from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import shortened, visible
from grpo_recipes.tools.log import LoggedTools
from grpo_recipes.tools.provider import Environment, Provider
from grpo_recipes.tools.toolbox import Toolbox

if TYPE_CHECKING:  # It imports torch.
    from grpo_recipes.engine.conversation import Conversation

# The others would change the prompts, or have no effect.
_MAY_BE_SET = ("tools=", "tools.", "model.dtype=", "model.quantization=", "trainer.max_completion_length=")
_EXAMPLE_CHARACTERS = 200


class EndOfInput(BaseException):
    """A session would take an ordinary exception for a tool's failure, and tell the model."""


class Terminal:
    """Whatever it shows is plain text, and no later line of a text can pass for another speaker's."""

    def __init__(self, output: TextIO) -> None:
        self._output = output
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")

    def show(self, speaker: str, text: str) -> None:
        self._write(f"{speaker}> " + text.replace("\n", "\n  ") + "\n")

    def ask(self, prompt: str) -> str:
        self._write(" ".join(prompt.split()) + "> ")
        line = sys.stdin.readline()
        if not line:
            raise EndOfInput
        text = line.removeprefix("\ufeff").strip()
        # A terminal has shown what was typed, and a pipe has not.
        if not (sys.stdin.isatty() and self._output.isatty()):
            self._write(f"{text}\n")
        return text

    def end_line(self) -> None:
        self._write("\n")

    def _write(self, text: str) -> None:
        self._output.write(visible(redact(text)).encode(errors="replace").decode())
        self._output.flush()


# A provider is built from settings, which cannot hold it.
_terminal: ContextVar[Terminal] = ContextVar("terminal")


class TypedResults(Provider, Environment):
    """Without live tools, the person says what each call returns."""

    takes_any_call = True

    @property
    def schemas(self) -> dict[str, ToolSchema]:
        return {}

    def open(self, example: Example, seed: str) -> Environment:
        return self

    def call(self, name: str, arguments: JsonObject) -> str:
        return _terminal.get().ask(f"result of {name} {json.dumps(arguments, ensure_ascii=False)}")


def chat(command: Command) -> int:
    row_id, command = command.take("row")
    folder = _folder_of(command)
    trained = stored_run(folder, command.config_dir)
    run = evaluating_run(folder, command.overrides, command.config_dir, command.config_name)
    source = find_model(str(folder.path), None, "RUN")
    row = _row_of(folder, row_id)
    with _only_output() as output:
        terminal = Terminal(output)
        _terminal.set(terminal)
        # A log has results only for its own conversations.
        is_live = any(not tool.target.startswith(LoggedTools.__module__) for tool in run.tools.use.values())
        if is_live:
            toolbox = Toolbox(run.tools)
            toolbox.try_out()
            row = row if row.tools else toolbox.equip(row)
        else:
            run = _with_typed_results(run, is_episode=bool(trained.tools.use))
        _introduce(terminal, row, is_live)
        from grpo_recipes.engine.conversation import Conversation, load_speaker

        speaker = load_speaker(run, trained, source, folder.read_state()["data"]["tools_text"])
        try:
            while True:
                with closing(Conversation(run, speaker, _opening(row), bool(trained.tools.use))) as conversation:
                    _talk(terminal, conversation, shows_results=is_live)
        except EndOfInput:
            return 0
        finally:
            terminal.end_line()


def _talk(terminal: Terminal, conversation: "Conversation", shows_results: bool) -> None:
    """Until the person asks for a new conversation."""
    while True:
        request = terminal.ask("you")
        if request == "/new":
            return
        if not request:
            continue
        for said in conversation.answer(request):
            if said.speaker != "tool" or shows_results:
                terminal.show(said.speaker, said.text.strip() or "(empty)")


def _folder_of(command: Command) -> RunFolder:
    if not command.paths:
        raise InputError(f"`chat` needs a run's folder. Write: {usage('chat')}")
    for text in command.overrides:
        if not text.lstrip("+").startswith(_MAY_BE_SET):
            key = text.partition("=")[0]
            raise InputError(f"{key}: `chat` takes this from the run. Write: {usage('chat')}")
    folder = one_run(command.paths[0], "chat")
    if folder.read_state()["task"] != "train":
        raise InputError(f"{folder.path} holds an evaluation, and no model. Name a training run's folder.")
    return folder


def _row_of(folder: RunFolder, row_id: str | None) -> Example:
    """Without an id, a row with the commonest system text and tools. Training rows may be altered copies."""
    if row_id:
        rows = [row.example for name in ("test", "validation", "train") for row in folder.read_split(name)]
        found = next((row for row in rows if row.id == row_id), None)
        if not found:
            raise InputError(f"row={row_id}: the run has no such row. {suggestion(row_id, [row.id for row in rows])}")
        return found
    rows = [row.example for row in folder.read_split("test") or folder.read_split("train")]
    if not rows:
        raise InputError(f"{folder.data} has no rows, which hold the system text and the tools. Restore it.")
    setups = [json.dumps([_opening(row).messages, row.tools]) for row in rows]
    return rows[setups.index(Counter(setups).most_common(1)[0][0])]


def _opening(row: Example) -> Example:
    """The row up to its first request."""
    messages = list(itertools.takewhile(lambda message: message["role"] != "user", row.messages))
    return replace(row, messages=messages, demonstration=[], user_turns=[])


def _with_typed_results(run: Run, is_episode: bool) -> Run:
    changes: dict[str, object] = {"use": {"typed": Tool(_target_=f"{__name__}.{TypedResults.__name__}")}}
    if not is_episode:
        # Its rows had no such limits.
        changes |= {"max_calls_per_turn": sys.maxsize, "max_output_chars": sys.maxsize}
    return run.model_copy(update={"tools": run.tools.model_copy(update=changes)})


def _introduce(terminal: Terminal, row: Example, is_live: bool) -> None:
    request = shortened(" ".join(last_request(row).split()), _EXAMPLE_CHARACTERS)
    lines = [f"The conversation is set up like the row {row.id}, which asks: {request}"]
    if row.tools:
        calls = "Their calls really run." if is_live else "You type the result of each call."
        lines.append(f"The tools are {', '.join(tool['name'] for tool in row.tools)}. {calls}")
    terminal.show("note", "\n".join([*lines, "/new starts again, and Ctrl-D ends the chat."]))


@contextmanager
def _only_output() -> Iterator[TextIO]:
    """Yields standard output, and drops all else that is printed. A tool may print what the model has sent it."""
    with ExitStack() as stack:
        nowhere = stack.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
        errors = os.dup(2)
        stack.callback(os.close, errors)
        stack.callback(os.dup2, errors, 2)
        os.dup2(nowhere.fileno(), 2)
        stack.enter_context(redirect_stderr(nowhere))
        yield stack.enter_context(reserved_output())
