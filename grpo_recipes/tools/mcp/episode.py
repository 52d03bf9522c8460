"""One episode's session with an MCP server, which it opens again when the server dies or hangs."""

import json
import uuid
from typing import Any, Protocol

from grpo_recipes.config.schema import Tool
from grpo_recipes.core.episode import EnvironmentLost
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.system.time_limit import TimedOut
from grpo_recipes.tools.mcp.address import Address
from grpo_recipes.tools.mcp.connection import CallResult, Connection, Disconnected, SessionLost
from grpo_recipes.tools.provider import Environment

_Call = tuple[str, JsonObject, CallResult]


class Server(Protocol):
    address: Address
    settings: Tool
    own_tools: dict[str, str | None]
    can_restore: bool

    @property
    def listed(self) -> dict[str, Any]: ...

    @property
    def can_restart(self) -> bool: ...

    def is_read_only(self, name: str) -> bool: ...

    def connection(self, private: bool) -> tuple[Connection, bool]: ...


class McpEpisode(Environment):
    """A write is repeated only after the reset tool has run, and the state tool has shown that the write is undone."""

    def __init__(self, server: Server, example: Example) -> None:
        self._server, self._example = server, example
        self._seconds = server.settings.timeout_seconds
        self._connection: Connection | None = None
        self._is_own = False
        self._id = ""
        self._last_fault = "the connection ended"
        # What a new session must repeat: the reset and the first reading of the state, and then the writes.
        self._opening: list[_Call] = []
        self._writes: list[_Call] = []

    def reset(self) -> str | None:
        name = self._server.own_tools["reset_tool"]
        if not name:
            self._rebuild(private=False)
            return None
        row: dict[str, Any] = {"prompt": self._example.messages} | self._example.columns
        taken = self._server.listed[name].input_schema.get("properties") or {}
        arguments = {column: cell for column, cell in row.items() if column in taken}
        observation = _unless_failed(self._result(name, arguments, self._opening)).text
        if self._server.can_restore:
            self._result(str(self._server.own_tools["state_tool"]), {}, self._opening)
        return observation

    def call(self, name: str, arguments: JsonObject) -> str:
        result = _unless_failed(self._result(name, arguments, self._writes if self._is_write(name) else None))
        # The SDK's servers send nothing at all for an empty list, unless the tool declares its return type.
        return "[]" if not result.blocks and result.structured is None else result.text

    def state(self) -> Any:
        return self._value_of("state_tool")

    def reward(self) -> float | None:
        value = self._value_of("reward_tool")
        return None if value in (None, []) else float(value)

    def close(self) -> None:
        if self._connection and self._is_own:
            self._connection.close()

    def _is_write(self, name: str) -> bool:
        return name not in self._server.own_tools.values() and not self._server.is_read_only(name)

    def _value_of(self, role: str) -> Any:
        result = _unless_failed(self._result(str(self._server.own_tools[role]), {}))
        if result.structured is None:
            # A list comes as one block for each item.
            values = [_parsed(block) for block in result.blocks]
            return values[0] if len(values) == 1 else values
        # The SDK's servers wrap whatever is not an object.
        is_wrapped = isinstance(result.structured, dict) and result.structured.keys() == {"result"}
        value = result.structured["result"] if is_wrapped else result.structured
        return _parsed(value) if isinstance(value, str) else value

    def _result(self, name: str, arguments: JsonObject, record: list[_Call] | None = None) -> CallResult:
        # Half of a surrogate pair cannot be sent, and would break the connection.
        json.dumps(arguments, ensure_ascii=False).encode()
        result = self._with_recovery(name, arguments)
        if record is not None:
            record.append((name, arguments, result))
        return result

    def _with_recovery(self, name: str, arguments: JsonObject) -> CallResult:
        """Once after a death and once after a hang, in a session that no other episode's call can spoil."""
        has_died = has_hung = False
        while True:
            was_sent = False
            try:
                connection = self._connection
                if not (connection and connection.is_usable):
                    connection = self._rebuild(private=has_died or has_hung)
                was_sent = True
                return connection.call(name, arguments, self._id, self._seconds)
            except Disconnected as error:
                self._drop()
                if has_died:
                    raise EnvironmentLost(f"the server was lost twice in a call of {name} ({error})") from None
                has_died = True
                self._last_fault = str(error)
                may_have_run = was_sent and not isinstance(error, SessionLost)
            except TimedOut:
                if self._is_slow_itself(name, has_hung):
                    # A server may ignore the request to cancel, but a program of ours can be ended.
                    if self._server.address.is_local and self._server.can_restart:
                        self._drop()
                    raise
                if has_hung:
                    self._drop()
                    raise EnvironmentLost(f"the server stopped responding twice in a call of {name}") from None
                if self._can_change_session or not self._responds():
                    self._drop()
                has_hung = may_have_run = True
                self._last_fault = "it stopped responding"
            if may_have_run and self._is_write(name) and not self._server.can_restore:
                raise self._not_repeated(name)

    def _is_slow_itself(self, name: str, is_repeat: bool) -> bool:
        """Whether a call that timed out is the model's failure, and not the server's."""
        is_local = self._server.address.is_local
        if is_local and is_repeat:
            return True  # It has hung a process of its own.
        if not (is_local or is_repeat) and self._server.is_read_only(name):
            return False  # Other clients may have held the server up, and reading again is harmless.
        return self._responds()

    def _responds(self) -> bool:
        return bool(self._connection and self._connection.responds())

    @property
    def _can_change_session(self) -> bool:
        return self._server.can_restore or not self._writes

    def _rebuild(self, private: bool) -> Connection:
        if not self._can_change_session:
            raise self._not_repeated(self._writes[-1][0])
        connection, self._is_own = self._server.connection(private)
        self._connection = connection
        self._id = uuid.uuid4().hex
        for name, arguments, result in (*self._opening, *self._writes):
            try:
                is_same = connection.call(name, arguments, self._id, self._seconds) == result
            except TimedOut:
                raise Disconnected(f"{name} timed out when it was repeated") from None
            if not is_same:
                raise EnvironmentLost(f"the server was restarted, and {name} then gave another result than before")
        return connection

    def _not_repeated(self, write: str) -> EnvironmentLost:
        return EnvironmentLost(
            f"the session was lost after a call of {write} ({self._last_fault}). A write is repeated only with a "
            "reset_tool and a state_tool, which show that it is undone"
        )

    def _drop(self) -> None:
        if self._connection:
            self._connection.retire()
        self.close()
        self._connection = None


def _unless_failed(result: CallResult) -> CallResult:
    if result.failed:
        raise RuntimeError(result.text or "the tool failed")
    return result


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
