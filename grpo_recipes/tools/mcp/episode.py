"""One episode's session with an MCP server, which it rebuilds when the server dies or hangs."""

import json
import uuid
from typing import Any, Protocol

from grpo_recipes.config.schema import Tool
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.tools.mcp.address import Address
from grpo_recipes.tools.mcp.connection import Connection, Disconnected, Result
from grpo_recipes.tools.provider import Environment, EnvironmentLost
from grpo_recipes.tools.time_limit import TimedOut


class Server(Protocol):
    address: Address
    settings: Tool
    own_tools: dict[str, str | None]
    is_stateless: bool

    @property
    def listed(self) -> dict[str, Any]: ...

    def is_read_only(self, name: str) -> bool: ...

    def connection(self, private: bool) -> tuple[Connection, bool]: ...


class McpEpisode(Environment):
    def __init__(self, server: Server, example: Example) -> None:
        self._server, self._example, self._seconds = server, example, server.settings.timeout_seconds
        self._connection: Connection | None = None
        self._is_own, self._id = False, ""
        # The calls that have made the state, from which a new session can make it again.
        self._changes: list[tuple[str, JsonObject, Result]] = []

    def reset(self) -> str | None:
        if not (name := self._server.own_tools["reset_tool"]):
            self._rebuild(private=False)
            return None
        row: dict[str, Any] = {"prompt": self._example.messages} | self._example.columns
        taken = self._server.listed[name].input_schema.get("properties") or {}
        return self.call(name, {column: cell for column, cell in row.items() if column in taken})

    def call(self, name: str, arguments: JsonObject) -> str:
        return self._result(name, arguments).text

    def state(self) -> Any:
        return self._value_of("state_tool")

    def reward(self) -> float | None:
        return None if (value := self._value_of("reward_tool")) is None else float(value)

    def close(self) -> None:
        if self._connection and self._is_own:
            self._connection.close()

    def _value_of(self, role: str) -> Any:
        result = self._result(str(self._server.own_tools[role]), {}, changes=False)
        if (value := result.structured) is not None:
            # The SDK's servers wrap whatever is not an object.
            value = value["result"] if isinstance(value, dict) and value.keys() == {"result"} else value
            if not isinstance(value, str):
                return value
        try:
            return json.loads(result.text)
        except ValueError:
            return result.text

    def _result(self, name: str, arguments: JsonObject, changes: bool = True) -> Result:
        # Half of a surrogate pair cannot be sent, and would break the connection.
        json.dumps(arguments, ensure_ascii=False).encode()
        result = self._with_retries(name, arguments)
        is_reset = name == self._server.own_tools["reset_tool"]
        if changes and not self._server.is_stateless and (is_reset or not self._server.is_read_only(name)):
            self._changes.append((name, arguments, result))
        if result.failed:
            raise RuntimeError(result.text or "the tool failed")
        return result

    def _with_retries(self, name: str, arguments: JsonObject) -> Result:
        """Once after a death and once after a hang, in a session that no other episode's call can spoil."""
        has_died = has_hung = False
        while True:
            try:
                connection = self._connection
                if not (connection and connection.is_usable):
                    connection = self._rebuild(private=has_died or has_hung)
                return connection.call(name, arguments, self._id, self._seconds)
            except Disconnected as error:
                self._drop()
                if has_died:
                    raise EnvironmentLost(f"the server was lost twice in a call of {name} ({error})") from None
                has_died = True
            except TimedOut:
                is_the_call = self._is_slow_itself(name, has_hung)
                # A server may ignore the request to cancel, but a program of ours can be ended.
                if self._server.address.is_local or not is_the_call:
                    self._drop()
                if is_the_call:
                    raise
                if has_hung:
                    raise EnvironmentLost(f"the server stopped responding twice in a call of {name}") from None
                has_hung = True

    def _is_slow_itself(self, name: str, is_repeat: bool) -> bool:
        """Whether a call that timed out is the model's failure, and not the server's."""
        is_local = self._server.address.is_local
        if is_local and is_repeat:
            return True  # It has hung a process of its own.
        if not (is_local or is_repeat) and self._server.is_read_only(name):
            return False  # Other clients may have held the server up, and reading again is harmless.
        return bool(self._connection and self._connection.responds())

    def _rebuild(self, private: bool) -> Connection:
        connection, self._is_own = self._server.connection(private)
        self._connection, self._id = connection, uuid.uuid4().hex
        for name, arguments, result in self._changes:
            try:
                is_same = connection.call(name, arguments, self._id, self._seconds) == result
            except TimedOut:
                raise Disconnected(f"{name} timed out when it was repeated") from None
            if not is_same:
                raise EnvironmentLost(f"the server was restarted, and {name} then gave another result than before")
        return connection

    def _drop(self) -> None:
        if self._connection:
            self._connection.retire()
        self.close()
        self._connection = None
