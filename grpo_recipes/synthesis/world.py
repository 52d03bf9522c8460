"""The tools that rows are written for: live ones with their starting states, or those of a file, which cannot run."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from grpo_recipes.core.conversation import LoggedCall, LoggedConversation
from grpo_recipes.core.episode import ToolUse
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.data.file import tools_file
from grpo_recipes.data.parsing.cells import system_of
from grpo_recipes.data.tool_errors import is_error
from grpo_recipes.evaluation.kept_replies import digest_of
from grpo_recipes.rewards.tool_call.arguments import spelled_by
from grpo_recipes.run.run import Run
from grpo_recipes.synthesis.calls import required_of
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.inputs import read_states
from grpo_recipes.tools.replay import with_effects
from grpo_recipes.tools.session import ToolSession
from grpo_recipes.tools.toolbox import Toolbox

_STATES_ADVICE = (
    "Each task begins with a reset. Give its parameters with states=FILE, a JSON Lines file with one starting state "
    "on each line."
)
_MOST_PROBES = 5
# A result is parsed before a part of it is drawn, so it must not be cut.
_WHOLE_RESULT = 1 << 24


class World:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.toolbox = Toolbox(run.tools)
        # As in training, this refuses a server whose writing tools the person has not named.
        self.toolbox.try_out()
        self.is_live = bool(run.tools.use)
        self.has_state = any(provider.has_state for provider in self.toolbox.providers)
        self._probes: dict[str, Any] = {}

    def starts(self, states: str | None) -> list[Example]:
        """Examples without a request yet."""
        if not self.is_live:
            if states:
                raise InputError(
                    "states are for live tools, which are reset with them. Add tools=mcp, or leave it out."
                )
            return [Example("start", _empty_request({}), self._listed_tools())]
        starts = [
            self.toolbox.equip(as_conversation(Example(f"state {number}", _empty_request(columns), columns=columns)))
            for number, columns in enumerate(read_states(states) if states else [{}], start=1)
        ]
        try:
            with self.session(starts[0]):
                return starts
        except ServiceError as error:
            raise InputError(f"{error} {_STATES_ADVICE}") from None

    def _listed_tools(self) -> list[ToolSchema]:
        path = self.run.dataset.options.get("tools")
        if not isinstance(path, str):
            raise InputError(
                "`synthesize` needs tools. Name a server with tools=mcp, a class with tools.use.NAME._target_=CLASS, "
                "or a JSON file of tools with dataset.tools=FILE."
            )
        tools = tools_file(path)
        if not tools:
            raise InputError(f"dataset.tools={path} lists no tool.")
        return tools

    def writes(self, example: Example, name: str) -> bool | None:
        """None where nothing says so."""
        provider = self.toolbox.runners(example)[0].get(name) if self.is_live else None
        return self.toolbox.writes(provider, name) if provider else None

    def is_write(self, example: Example, use: ToolUse) -> bool:
        """With neither a mark nor a state, any call may be one."""
        writes = self.writes(example, str(use.name))
        return use.changed_state or (not self.has_state if writes is None else writes)

    def data_of(self, start: Example, session: ToolSession) -> Any:
        """Real values for the teacher: the state, or else what the read-only tools give or `reset` was given."""
        if self.has_state:
            return session.read_state()
        key = digest_of(start.columns)
        if key not in self._probes:
            self._probes[key] = self._probed(start)
        return self._probes[key] or start.columns

    def _probed(self, start: Example) -> dict[str, Any]:
        names = [t["name"] for t in start.tools if self.writes(start, t["name"]) is False and not required_of(t)]
        with self.session(start, _WHOLE_RESULT) as session:
            results = {name: session.call(name, {}) for name in names[:_MOST_PROBES]}
        return {name: spelled_by(result) for name, result in results.items() if not is_error(result)}

    def check_replay(self, start: Example, calls: Sequence[FunctionCall]) -> None:
        """Training refuses tools whose episodes see each other's writes. That should show before rows are paid for."""
        logged = [as_logged(call) for call in calls]
        conversation = replace(start, answer=LoggedConversation(logged_calls=logged, open_end=False))
        list(with_effects([conversation], self.toolbox))

    @contextmanager
    def session(self, example: Example, output_chars: int | None = None) -> Iterator[ToolSession]:
        """On a reset environment."""
        limit = output_chars or self.run.tools.max_output_chars
        with closing(ToolSession(self.toolbox, example, limit)) as session:
            session.start()
            _check_not_lost(session)
            yield session
            _check_not_lost(session)


def run_call(session: ToolSession, call: FunctionCall) -> str:
    result = session.call(call["name"], call["arguments"])
    _check_not_lost(session)
    if session.calls[-1].failed:
        raise Removed(Check.RUNS, f"{call['name']}: {result}")
    return result


def as_logged(call: FunctionCall) -> LoggedCall:
    return LoggedCall(name=call["name"], arguments=call["arguments"], user_turn=0, result=None)


def as_conversation(example: Example) -> Example:
    """A session then runs it as it will run the finished row: with the same seed, and noting which calls write."""
    return replace(example, answer=LoggedConversation(logged_calls=[], open_end=False))


def with_request(start: Example, request: str) -> Example:
    return replace(start, messages=[*start.messages[:-1], {"role": "user", "content": request}])


def _empty_request(columns: dict[str, Any]) -> list[Message]:
    request = Message(role="user", content="")
    system = system_of(columns)
    return [Message(role="system", content=system), request] if system else [request]


def _check_not_lost(session: ToolSession) -> None:
    if session.problem:
        raise ServiceError(f"{session.problem}.")
