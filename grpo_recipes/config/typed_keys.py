"""Finds keys that were typed into settings. A config is stored, printed and sent, so it may only name variables."""

import functools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from grpo_recipes.system.secrets import (
    HIDDEN,
    ISSUED_KEY,
    SHORTEST_SECRET,
    URL_PASSWORD,
    environment_secrets,
    flatten,
    is_secret_name,
    looks_random,
)

# These match the end of a name, whose words are joined by _.
_ALWAYS_A_KEY = re.compile(
    r"(^|_)(secret|passw(or)?d|authorization|cookie|api_?key|(secret|private|subscription)_key|secret_access_key"
    r"|(hf|hub|access|auth|api|session|bearer|refresh|private|secret)_token)$|^token$"
)
_SOMETIMES_A_KEY = re.compile(r"(^|_)(key|token|auth|bearer|credentials?|pass|pwd|pat|sig|signature)$")

_SENT_AS_TYPED = re.compile(r"(^|[._])(headers|query|env|command|args|setup|url|endpoint|address|requirements)(\.|$)")
_UP_TO_A_CHOSEN_NAME = re.compile(r"^(reward\.terms|tools\.use|dataset\.parts|method\.stages)\.[^.]+")
_NAMES_A_VARIABLE = re.compile(r"(key|token)_variable$|\.header_variables(\.|$)|^backend\.plain_secrets$")
_NAMES_A_SECRET = re.compile(r"^backend\.secrets(\.|$)")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")

_VALUE = r"""["']?(?:(?i:bearer|basic|token) +)?(?P<value>[^\s"'&;,]+)"""
# NAME=VALUE, as in a URL's query or a shell; --NAME VALUE; and NAME: VALUE, as in a header or JSON.
_PAIRS = [
    re.compile(rf"(?<![\w-])(?P<name>[\w-]+)=(?={_VALUE})"),
    re.compile(rf"(?<![\w-])--(?P<name>[\w-]+) +(?={_VALUE})"),
    re.compile(rf"""(?<![\w-])(?P<name>[\w-]+)["']?: *(?={_VALUE})"""),
]
_BEARER = re.compile(r"\b(?i:bearer) +([\w.~+/=-]+)")
_URL_USER = re.compile(r"https?://([^/\s:@]+):?@")
_CURL_USER = re.compile(r"(?:^| )(?:-u|--user)[ =][^\s:]+:(\D\S*)")
_MIXED_RUN = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*\d)(?=[A-Z\d]*[a-z])(?=[a-z\d]*[A-Z])[A-Za-z\d]{24,}")
# A variable, a placeholder, a file, or the next option.
_REFERENCE = re.compile(r"[$<{`]|~?/|\.\.?/|--")

_RIGHT_WAYS = {
    r"key_variable$": "Write the name of an environment variable that holds the key, in capitals.",
    r"^backend\.secrets": "Write the name of a stored secret, or the path of a file on the nodes.",
    r"^backend\.index_url": "Export it as PIP_INDEX_URL, and set backend.plain_secrets=[PIP_INDEX_URL].",
    r"^backend\.": "Give the job the variable with backend.secrets.NAME=SECRET, or backend.plain_secrets=[NAME].",
    r"^(tools\.use\.\w+)\.command": r"Put it in a variable that the server reads, and set '\1.variables=[NAME]'.",
    r"^(tools\.use\.mcp)\.": r"Put it in a variable, and set \1.token_variable=NAME, or its header_variables.",
    r"^(eval|teacher|reward\.terms\.\w+)\.(request|endpoint)": r"Put it in a variable, and set \1.key_variable=NAME.",
    r"^eval\.baseline_(request|endpoint)": "Put it in a variable, and set eval.baseline_key_variable=NAME.",
    r"^trainer\.": "Put it in the environment variable that the library reads, such as HF_TOKEN.",
}
_USUAL_WAY = "Put it in an environment variable, and read that in your code. A remote job gets it by backend.secrets."


def key_variables(settings: dict[str, Any]) -> set[str]:
    """Every variable that the settings name as the holder of a key."""
    names: set[str] = set()
    for path, value in flatten(settings).items():
        if _NAMES_A_VARIABLE.search(path):
            values = value if isinstance(value, list) else [value]
            names.update(name for name in values if isinstance(name, str))
        elif _NAMES_A_SECRET.search(path):
            names.add(path.rpartition(".")[2])
    return names


def typed_keys(settings: dict[str, Any]) -> set[str]:
    return {key for path, value in _entries(settings) for key in keys_in(path, value)}


def key_problems(settings: dict[str, Any], already_stored: Collection[str]) -> list[str]:
    """One for each setting that holds a key. None quotes a value."""
    secrets = environment_secrets(key_variables(settings))
    problems: dict[str, str] = {}
    for path, value in _entries(settings):
        variables = [name for name, secret in secrets.items() if secret in str(value) and secret not in already_stored]
        if variables:
            cause = f"holds the value of {variables[0]}"
        elif set(keys_in(path, value)).difference(already_stored):
            cause = _appearance(str(value))
        else:
            continue
        problems.setdefault(path, f"{path} {cause}, and configs are stored. {_right_way(path)}")
    return list(problems.values())


def without_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """A stored config may hold keys. Each setting with one is hidden whole."""

    def hide(path: str, value: Any) -> Any:
        if path == "origin.overrides":
            return [_hide_override(text) for text in value]
        if isinstance(value, dict):
            return {name: hide(f"{path}.{name}".lstrip("."), child) for name, child in value.items()}
        return HIDDEN if any(keys_in(path, value)) else value

    return hide("", settings)


def keys_in(path: str, value: object) -> Iterator[str]:
    """The keys in one setting's value."""
    if isinstance(value, dict):
        for name, child in value.items():
            yield from keys_in(f"{path}.{name}", child)
    elif isinstance(value, list):
        for item in value:
            yield from keys_in(path, item)
        # An option and its value are two words of a command.
        yield from _keys_in_text(path, " ".join(str(item) for item in value if isinstance(item, str | int)))
    elif isinstance(value, str | int) and not isinstance(value, bool):
        text = str(value)
        yield from _keys_in_text(path, text)
        if _is_key_by_its_place(path, text):
            yield text.split()[-1]  # Without `Bearer`, which a server may not echo.


def is_about_a_key(path: str, value: object) -> bool:
    """Whether the setting holds a key or says where one is. A stored run may move its key into a variable."""
    return _names_a_secret(path) or path.endswith(".variables") or any(keys_in(path, value))


def is_sent_as_typed(path: str) -> bool:
    """Whether the setting goes to a server or a shell, where a word such as `key` has no other meaning."""
    return bool(_SENT_AS_TYPED.search(_UP_TO_A_CHOSEN_NAME.sub("", path)))


def _names_a_secret(path: str) -> bool:
    return bool(_NAMES_A_VARIABLE.search(path) or _NAMES_A_SECRET.search(path))


def _is_key_by_its_place(path: str, text: str) -> bool:
    if not text.strip() or text.startswith("${"):
        return False
    if path.endswith("key_variable"):
        return not _VARIABLE.fullmatch(text)
    if _names_a_secret(path):
        return False
    return is_secret_name(path) or _is_key(path.rpartition(".")[2], text.split()[-1], is_sent_as_typed(path))


def _keys_in_text(path: str, text: str) -> Iterator[str]:
    is_sent = is_sent_as_typed(path)
    yield from ISSUED_KEY.findall(text)
    yield from (key for key in URL_PASSWORD.findall(text) if not _REFERENCE.match(key))
    # Prose, such as a rubric, may say "the password: never", so there only a value that looks random counts.
    for pattern in _PAIRS:
        for pair in pattern.finditer(text):
            if (is_sent or looks_random(pair["value"])) and _is_key(pair["name"], pair["value"], is_sent):
                yield pair["value"]
    yield from (key for key in _BEARER.findall(text) if is_sent or looks_random(key))
    if is_sent:
        yield from (key for key in _URL_USER.findall(text) + _CURL_USER.findall(text) if not _REFERENCE.match(key))
        yield from _MIXED_RUN.findall(text)


def _is_key(name: str, value: str, is_sent: bool) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower().strip("_")
    if _REFERENCE.match(value):
        return False
    if _ALWAYS_A_KEY.search(words):
        return True
    if _SOMETIMES_A_KEY.search(words):
        return len(value) >= SHORTEST_SECRET if is_sent else looks_random(value)
    return False


def _entries(settings: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each setting, and then each override, whose value a later override may have replaced."""
    leaves = flatten(settings)
    overrides = leaves.pop("origin.overrides", [])
    yield from leaves.items()
    for text in overrides:
        yield from _parsed(text).items()


@functools.cache
def _parsed(override: str) -> dict[str, Any]:
    path, _, text = override.lstrip("+~").partition("=")
    value: object = text
    with suppress(HydraException):  # The first override of `eval RUN` is the run's folder.
        value = OverridesParser.create().parse_override(override).value()
    return flatten(value, path)


def _hide_override(text: str) -> str:
    if any(key for path, value in _parsed(text).items() for key in keys_in(path, value)):
        return f"{text.partition('=')[0]}={HIDDEN}"
    return text


def _appearance(text: str) -> str:
    if ISSUED_KEY.search(text):
        return "looks like a token"
    return "seems to hold a secret" if "://" in text else "looks like a secret"


def _right_way(path: str) -> str:
    for pattern, way in _RIGHT_WAYS.items():
        found = re.search(pattern, path)
        if found:
            return found.expand(way)
    return _USUAL_WAY
