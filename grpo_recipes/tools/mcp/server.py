"""`tools=mcp`: the tools of an MCP server, over stdio or streamable HTTP."""

import functools
import json
import weakref
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import tenacity
from pydantic import PositiveFloat

from grpo_recipes.core.episode import EnvironmentLost
from grpo_recipes.core.errors import InputError, first_line, missing_extra, refuse, suggestion
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.messages import ToolSchema
from grpo_recipes.core.paths import Command
from grpo_recipes.system.parallel import share_of_cores
from grpo_recipes.system.text import visible
from grpo_recipes.system.time_limit import Gate, TimedOut
from grpo_recipes.tools.mcp.address import EPISODE_KEY, Address
from grpo_recipes.tools.provider import Environment, Provider
from grpo_recipes.tools.signatures import without_titles

if TYPE_CHECKING:  # The SDK is an extra, and takes a second to import.
    from grpo_recipes.tools.mcp.connection import Connection

_SECONDS_BETWEEN_TRIES = 0.5


class McpServer(Provider):
    is_environment = True
    requirements = ("mcp",)

    def __init__(
        self,
        command: Command | None = None,
        url: str | None = None,
        allow: list[str] | None = None,
        shared_session: bool = False,
        variables: list[str] | None = None,
        token_variable: str | None = None,
        header_variables: dict[str, str] | None = None,
        reset_tool: str | None = None,
        state_tool: str | None = None,
        reward_tool: str | None = None,
        start_seconds: PositiveFloat = 30,
    ) -> None:
        self.address = Address(command or [], url, variables or [], token_variable, header_variables or {})
        self._allow, self._is_shared, self._start_seconds = allow, shared_session, start_seconds
        self.own_tools = {"reset_tool": reset_tool, "state_tool": state_tool, "reward_tool": reward_tool}
        self.has_reset = self.reads_columns = bool(reset_tool)
        self.has_state = bool(state_tool)
        self.has_reward = bool(reward_tool)
        # Whether an episode's writes can be undone, and seen to be undone.
        self.can_restore = self.has_reset and self.has_state
        # Only the protocol's versions with a handshake have sessions, so those are tried first.
        self._mode = "legacy"
        self._has_sessions = True
        self._shared: Connection | None = None
        self._sharing, self._starting = Gate(1), Gate(share_of_cores())

    @functools.cached_property
    def listed(self) -> dict[str, Any]:
        """All the server's tools, as the SDK gives them."""
        refuse([*missing_extra("mcp", "mcp", self.where), *self.address.problems(self.where)])
        try:
            connection = self._connect()
            try:
                tools = {tool.name: tool for tool in connection.list_tools(self._start_seconds)}
            finally:
                connection.close()
        except Exception as error:  # The SDK passes on those of the system, of HTTP and of the protocol.
            raise InputError(self._not_listed(self.address.redact(visible(first_line(error))))) from None
        self._has_sessions = connection.has_session
        named = [*(("allow", name) for name in self._allow or ()), *self.own_tools.items()]
        refuse(
            f"{self.where}.{key}: the server has no tool {name}. {visible(suggestion(name, tools))}"
            for key, name in named
            if name and name not in tools
        )
        return tools

    @functools.cached_property
    def schemas(self) -> dict[str, ToolSchema]:
        offered = self.listed.keys() if self._allow is None else set(self._allow)
        names = [name for name in self.listed if name in offered and name not in self.own_tools.values()]
        if not names:
            raise InputError(f"{self.where}: no tool is left for the model. Check the server and {self.where}.allow.")
        return {name: self._schema(name) for name in names}

    def _schema(self, name: str) -> ToolSchema:
        tool = self.listed[name]
        description = self.address.redact(" ".join((tool.description or "").split()))
        parameters = json.loads(self.address.redact(json.dumps(tool.input_schema)))
        return {"name": name, "description": description, "parameters": without_titles(parameters)}

    def is_read_only(self, name: str) -> bool:
        return bool(getattr(self.listed[name].annotations, "read_only_hint", False))

    def writes(self, name: str) -> bool | None:
        """A tool without a mark writes only if the server marks others, since most servers mark none."""
        hint = getattr(self.listed[name].annotations, "read_only_hint", None)
        if hint is None and not any(map(self.is_read_only, self.schemas)):
            return None
        return not hint

    @property
    def _writing_tools(self) -> list[str]:
        return [name for name in self.schemas if not self.is_read_only(name)]

    @property
    def can_restart(self) -> bool:
        """Whether every episode could go on after a restart."""
        return self.can_restore or not self._writing_tools

    def try_out(self) -> None:
        unmarked = self._writing_tools
        if unmarked and self._allow is None:
            raise InputError(
                visible(
                    f"{self.where}: the server does not mark {', '.join(unmarked)} as read-only, and training calls "
                    "each tool thousands of times, with any arguments. Name those that the model may call, as in "
                    f"'{self.where}.allow=[{','.join(self.schemas)}]'. Its tools are:\n  "
                    + "\n  ".join(self.describe())
                )
            )
        is_judged = self.has_state or self.has_reward
        if unmarked and is_judged and not (self._has_sessions or self._is_shared):
            raise InputError(
                f"{self.where}: the server keeps no sessions, so episodes that run at the same time would be judged "
                f"on each other's changes. Keep its state by session, or by `{EPISODE_KEY}` in each call's `_meta`. "
                f"For the latter, set {self.where}.shared_session=true."
            )

    def findings(self, runs_here: bool) -> Iterator[Finding]:
        address = self.address
        if self._writing_tools and not (self._has_sessions or self._is_shared):
            yield warning(f"{self.where}: the server keeps no sessions, so episodes may see each other's changes.")
        if self._writing_tools and self._is_shared and not any(self.own_tools.values()):
            yield warning(f"{self.where}.shared_session=true: some tools may change what other episodes see.")
        if runs_here:
            return
        if urlsplit(address.url or "").hostname in ("localhost", "127.0.0.1", "::1"):
            yield warning(f"{self.where}.url: a job cannot reach this machine's loopback. A command would travel.")
        if address.is_local and not address.runs_our_python:
            yield warning(f"{self.where}.command: the job's image must be able to run {address.command[0]}.")
        if address.secret_names:
            yield warning(f"{self.where}: the job needs {', '.join(address.secret_names)}. See backend.secrets.")

    def describe(self) -> list[str]:
        return [
            visible(f"{name} ({'read-only' if self.is_read_only(name) else 'may change things'}): ")
            + visible(f"{schema['description']:.100}")
            for name, schema in self.schemas.items()
        ]

    def open(self, example: Example, seed: str) -> Environment:
        from grpo_recipes.tools.mcp.episode import McpEpisode

        self.try_out()
        return McpEpisode(self, example)

    def connection(self, private: bool) -> tuple["Connection", bool]:
        """A session, and whether it is the caller's own."""
        try:
            if private or not self._is_shared:
                return self._connect_with_retries(), True
            with self._sharing.entered():
                if not (self._shared and self._shared.is_usable):
                    self._shared = self._connect_with_retries()
                    weakref.finalize(self, self._shared.retire)
                return self._shared, False
        except TimedOut as error:
            raise EnvironmentLost(str(error)) from None

    def _connect_with_retries(self) -> "Connection":
        """A program is started twice. A server at a URL may be coming back, and is waited for."""
        from grpo_recipes.tools.mcp.connection import Disconnected

        is_local = self.address.is_local
        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(2) if is_local else tenacity.stop_after_delay(self._start_seconds),
            wait=tenacity.wait_fixed(_SECONDS_BETWEEN_TRIES),
            retry=tenacity.retry_if_exception_type(Disconnected),
            reraise=True,
        )

        def connect() -> "Connection":
            # Programs that all start at once would all be too slow.
            with self._starting.entered() if is_local else nullcontext():
                return self._connect()

        try:
            return retrying(connect)
        except Disconnected as error:
            if is_local:
                raise EnvironmentLost(f"the server does not start ({error})") from None
            raise TimedOut(self._start_seconds, f"waiting for the server ({error})") from None

    def _connect(self) -> "Connection":
        from grpo_recipes.tools.mcp.connection import Connection, Rejected

        try:
            return Connection(self.address, self._mode, self._start_seconds)
        except Rejected:
            connection = Connection(self.address, "auto", self._start_seconds)
        self._mode = "auto"
        return connection

    def _not_listed(self, cause: str) -> str:
        if "timed out" in cause:
            fix = f"If it is only slow, raise {self.where}.start_seconds."
        elif self.address.is_local:
            fix = f"Check that it starts from the working folder. Name what it needs in {self.where}.variables."
        elif cause.startswith(("HTTP 401", "HTTP 403")):
            fix = f"Put its token into an environment variable, and name that in {self.where}.token_variable."
        else:
            fix = "Check that it runs and speaks streamable HTTP. Such a URL usually ends in /mcp."
        return f"{self.where}: the server `{self.address}` did not list its tools: {cause.rstrip('.')}. {fix}"
