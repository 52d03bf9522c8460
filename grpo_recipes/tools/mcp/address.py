"""Where an MCP server is, and the credentials that it gets from this process's environment."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from grpo_recipes.system.host import import_path
from grpo_recipes.system.scripts import find_script
from grpo_recipes.system.secrets import looks_random, looks_secret, redact

# In each call's `_meta`, so that one process can keep many episodes' states apart.
EPISODE_KEY = "grpo-recipes/episode"
_SECRET_PARAMETER = re.compile(r"key|token|secret|password|auth", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    command: list[str]
    url: str | None
    variables: list[str]
    token_variable: str | None
    header_variables: dict[str, str]

    def __str__(self) -> str:
        return self.url or shlex.join(self.command)

    @property
    def is_local(self) -> bool:
        return bool(self.command)

    @property
    def runs_our_python(self) -> bool:
        return self.is_local and (self.command[0] in ("python", "python3") or self.command[0].endswith(".py"))

    @property
    def secret_names(self) -> list[str]:
        return [*self.variables, *filter(None, [self.token_variable]), *self.header_variables.values()]

    def problems(self, where: str) -> Iterator[str]:
        if bool(self.command) == bool(self.url):
            yield f"{where} needs one server: set '{where}.command=[PROGRAM,ARGUMENT]' or {where}.url=URL."
        elif self.url and urlsplit(self.url).scheme not in ("http", "https"):
            yield f"{where}.url must begin with http:// or https://."
        elif self.url and any(_SECRET_PARAMETER.search(name) for name, _ in parse_qsl(urlsplit(self.url).query)):
            yield f"{where}.url seems to hold a secret, and configs are stored. Use {where}.token_variable=NAME."
        elif self.url and self.variables:
            yield f"{where}.variables are for a command. For a URL, use token_variable or header_variables."
        elif self.command and (self.token_variable or self.header_variables):
            yield f"{where}: a command gets no headers. Pass it a token with '{where}.variables=[NAME]'."
        for name in self.secret_names:
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
                yield f"{where} takes the names of environment variables, in capitals, and never their values."
            elif not os.environ.get(name, "").strip():
                yield f"{where} needs the environment variable {name}, which is not set."

    def command_here(self) -> list[str]:
        """`python` is the one that runs the workers, here and in a remote job."""
        words = [str(find_script(word) or word) for word in self.command]
        if not self.runs_our_python:
            return words
        return [sys.executable, *(words if words[0].endswith(".py") else words[1:])]

    def environment(self) -> dict[str, str]:
        named = {name: os.environ[name] for name in self.variables}
        return ({"PYTHONPATH": import_path()} if self.runs_our_python else {}) | named

    def headers(self) -> dict[str, str]:
        token = {"Authorization": f"Bearer {os.environ[self.token_variable].strip()}"} if self.token_variable else {}
        return token | {header: os.environ[name].strip() for header, name in self.header_variables.items()}

    def redact(self, text: str) -> str:
        return redact(text, self.secret_names)

    def without_keys(self, text: str) -> str:
        """For a result, which the model reads and a reward may compare. A command's variables need not be keys."""
        keys = [name for name in self.secret_names if name not in self.variables or _holds_a_key(name)]
        return redact(text, keys)


def _holds_a_key(variable: str) -> bool:
    value = os.environ.get(variable, "")
    return looks_secret(variable, value) or looks_random(value)
