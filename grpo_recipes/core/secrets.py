"""Keeps credentials out of the config, which is stored, printed and shared."""

import os
import re
from collections.abc import Collection, Iterator
from typing import Any

_SECRET_NAME = re.compile(
    r"(^|[._])((hf|hub|access|auth|api|session)_token|api_?key|secret|secret_(access_)?key|password)$|(^|\.)token$",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"\b(hf_[A-Za-z]{30,}|wandb_v1_\w{30,})\b")
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]+:[^/\s@]+@")
_SHORTEST_SECRET = 8


def flatten(value: Any, path: str = "") -> dict[str, Any]:
    """Nested settings by their dotted names."""
    if not isinstance(value, dict):
        return {path: value}
    return {
        name: leaf
        for key, child in value.items()
        for name, leaf in flatten(child, f"{path}.{key}" if path else str(key)).items()
    }


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def _environment_secrets(named: Collection[str] = ()) -> dict[str, str]:
    return {
        name: value.strip()
        for name, value in os.environ.items()
        if (name in named or is_secret_name(name)) and len(value.strip()) >= _SHORTEST_SECRET
    }


def looks_secret(variable: str, value: str) -> bool:
    """For an environment that is handed on whole, where it is better to hold back one variable too many."""
    is_named_so = re.search(r"(TOKEN|SECRET|PASSWORD|PASSWD|KEY|CREDENTIALS?)$", variable, re.IGNORECASE)
    return bool(is_named_so or _TOKEN.search(value) or _URL_WITH_PASSWORD.search(value))


def secret_problems(settings: dict[str, Any]) -> Iterator[str]:
    secrets = _environment_secrets()
    # The overrides repeat the settings, whose own names make a better message.
    found = list(_problems({key: value for key, value in settings.items() if key != "origin"}, secrets))
    yield from found or _problems({"origin": settings.get("origin")}, secrets)


def _problems(settings: dict[str, Any], secrets: dict[str, str]) -> Iterator[str]:
    for path, value in flatten(settings).items():
        leaked = [name for name, secret in secrets.items() if secret in str(value)]
        if leaked:
            yield f"{path} holds the value of {leaked[0]}, and configs are stored. Read the variable in your code."
        elif _TOKEN.search(str(value)):
            yield f"{path} looks like a token, and configs are stored. Name a variable or a stored secret."
        elif path.startswith("backend.secrets."):
            continue  # These are the names under which a service keeps secrets.
        elif value and _SECRET_NAME.search(path):
            yield f"{path} looks like a secret, and configs are stored. Use a variable, or backend.secrets."
        elif _URL_WITH_PASSWORD.search(str(value)):
            yield f"{path} holds a URL with a password, and configs are stored. Use an environment variable."


def redact(text: str, named: Collection[str] = ()) -> str:
    """The variables that are `named` count as secrets too."""
    for name, secret in _environment_secrets(named).items():
        text = text.replace(secret, f"<{name}>")
    return text
