"""Knows this process's secrets, and takes them out of any text that is printed or stored."""

import functools
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote

_SECRET_NAME = re.compile(
    r"(^|[._])((hf|hub|access|auth|api|session)_token|api_?key|secret|secret_(access_)?key|password)$|(^|\.)token$",
    re.IGNORECASE,
)
_POSSIBLY_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|KEY|CREDENTIALS?|_PASS|_PWD|_PAT|_AUTH)$", re.IGNORECASE
)
# The forms in which well-known services issue their keys.
ISSUED_KEY = re.compile(
    r"(?<![\w-])("
    r"hf_[A-Za-z]{30,}|wandb_v1_\w{30,}|(?:sk|xai|tvly|nvapi|pplx|glpat|xox[abpr])-(?=[\w-]*[\dA-Z])[\w-]{16,}"
    r"|(?:[sr]k_live|[sr]k_test|gh[pousr]|github_pat|gsk)_\w{20,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
    r")",
    re.ASCII,
)
URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
HIDDEN = "<secret>"
# Shorter values, such as `none` or `EMPTY` for a local server, also occur in ordinary text.
SHORTEST_SECRET = 8
_SHORTEST_RANDOM_KEY = 16
_SHORTEST_FRAGMENT = 12

# What the runs of this process have declared. Errors are worded far from any run, so this is not passed around.
_key_variables: set[str] = set()
_typed_keys: set[str] = set()


def flatten(value: Any, path: str = "") -> dict[str, Any]:
    """Nested settings by their dotted names."""
    if not isinstance(value, dict):
        return {path: value}
    return {
        name: leaf
        for key, child in value.items()
        for name, leaf in flatten(child, f"{path}.{key}" if path else str(key)).items()
    }


def protect(variables: Iterable[str], typed_keys: Iterable[str]) -> None:
    """From now on, the values of these variables and these keys count as secrets."""
    _key_variables.update(variables)
    _typed_keys.update(key for key in typed_keys if len(key) >= SHORTEST_SECRET)


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def looks_random(value: str) -> bool:
    """Long, in one piece, and of letters and digits, as a key is and a word or a path is not."""
    is_one_piece = len(value) >= _SHORTEST_RANDOM_KEY and re.fullmatch(r"[\w+=.-]+", value)
    return bool(is_one_piece and re.search(r"\d", value) and re.search(r"[A-Za-z]", value))


def looks_secret(variable: str, value: str) -> bool:
    """For an environment that is handed on whole, where it is better to hold back one variable too many."""
    if variable in _key_variables or _POSSIBLY_SECRET_NAME.search(variable):
        return True
    return bool(ISSUED_KEY.search(value) or URL_PASSWORD.search(value))


def environment_secrets(named: Collection[str]) -> dict[str, str]:
    """The variables that are `named`, and those that are secrets by their own names."""
    found = {}
    for name, value in os.environ.items():
        value = value.strip()
        is_secret = name in named or is_secret_name(name)
        is_likely = _POSSIBLY_SECRET_NAME.search(name) and looks_random(value)
        if len(value) >= SHORTEST_SECRET and (is_secret or is_likely):
            found[name] = value
    return found


def redact(text: str, named: Collection[str] = ()) -> str:
    """The variables that are `named` count as secrets too."""
    labels = dict.fromkeys(_typed_keys, HIDDEN)
    for name, secret in environment_secrets({*named, *_key_variables}).items():
        labels |= dict.fromkeys(_spellings(secret), f"<{name}>")
    return _replace(text, labels)


def redact_for_others(text: str) -> str:
    """Also takes out whatever has the form of a key, since the variable that held it may no longer be set."""
    text = ISSUED_KEY.sub(HIDDEN, redact(text))
    return URL_PASSWORD.sub(f"://{HIDDEN}@", text)


def _spellings(secret: str) -> list[str]:
    """A server may echo a secret inside JSON or a URL, and a database may echo only the password of its address."""
    passwords = [password for password in URL_PASSWORD.findall(secret) if len(password) >= SHORTEST_SECRET]
    return [secret, json.dumps(secret)[1:-1], quote(secret, safe=""), *passwords]


def _replace(text: str, labels: Mapping[str, str]) -> str:
    longest_first = sorted(labels, key=len, reverse=True)
    for secret in longest_first:
        text = text.replace(secret, labels[secret])
    # Messages are cut to a length, sometimes in the middle of a key. Harmless paths and URLs begin as secret ones do.
    for secret in longest_first:
        start = secret[:_SHORTEST_FRAGMENT]
        if start in text and "/" not in start and ":" not in start:
            first, *rests = text.split(start)
            remainder = secret[len(start) :]
            ends = [rest.removeprefix(os.path.commonprefix([rest, remainder])) for rest in rests]  # noqa: RUF071
            text = labels[secret].join([first, *ends])
    return text
