"""Quotes what Hydra's grammar would refuse or change in a value as people type it, such as accents or parentheses."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

# Lists, dicts and a sweep's choice(), whose items are values again.
_GROUP = re.compile(r"(\[|\{|choice\()(.*)([\]})])", re.DOTALL)
_DICT_KEY = re.compile(r"\s*[\w.-]+\s*:|")
# Quotes enclose an item only from its start, so an apostrophe in a word opens nothing.
_TOKEN = re.compile(r"""(?<![^,:\[{(])\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|.""", re.DOTALL)
# As numbers, the names 2026.10 and 2026_01_05 would lose a character.
_NAMES_SOMETHING = re.compile(r"(\b|_)(path|dir|sheet|name|completions|columns\.\w+)$")


def quote_values(overrides: Sequence[str], is_sweep: bool = False) -> list[str]:
    quoted = []
    for text in overrides:
        key, sign, value = text.partition("=")
        quoted.append(key + sign + _for_hydra(key, value, is_sweep))
    return quoted


def value_of(override: str) -> Any:
    return OverridesParser.create().parse_override(override).value()


def text_of(override: str) -> str:
    """The value as text, without its quotes."""
    text = override.partition("=")[2]
    parsed = _parse(text)
    value = parsed.value() if parsed else text
    return value if isinstance(value, str) else text


def take(overrides: Sequence[str], key: str) -> tuple[str | None, list[str]]:
    """The text that the overrides give the key, and the other overrides."""
    given = [text for text in overrides if text.lstrip("+").startswith(f"{key}=")]
    value = text_of(given[-1]) if given else None
    return value, [text for text in overrides if text not in given]


def _for_hydra(key: str, value: str, is_sweep: bool) -> str:
    parsed = _parse(value)
    if parsed is None:
        items = _items(value) if is_sweep and not os.path.exists(value) else [value]
        return ",".join(map(_item, items))
    if parsed.is_sweep_override():
        is_sentence = not is_sweep and re.search(r"[^\W\d_][.:?]?, ", value)
        return _quoted(value) if is_sentence or os.path.exists(value) else value
    is_number = type(parsed.value()) in (int, float)
    return _quoted(value) if is_number and _NAMES_SOMETHING.search(key) else value


def _item(text: str) -> str:
    text = text.strip()
    if _parse(text):
        return text
    group = _GROUP.fullmatch(text)
    if not group:
        return _quoted(text)
    opening, inside, closing = group.groups()
    items = []
    for item in _items(inside):
        key = _DICT_KEY.findall(item)[0] if opening == "{" else ""
        items.append(key + _item(item.removeprefix(key)))
    # Hydra drops the quotes of a choice()'s items, and keeps those of a plain sweep.
    mended = ",".join(items) if opening == "choice(" else opening + ",".join(items) + closing
    return mended if _parse(mended) else _quoted(text)


def _items(text: str) -> list[str]:
    """Splits at the commas outside brackets and quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        if token == "," and depth == 0:
            items.append("")
            continue
        items[-1] += token
        if token in ("[", "{", "("):
            depth += 1
        elif token in ("]", "}", ")"):
            depth = max(depth - 1, 0)
    return items


def _quoted(text: str) -> str:
    return str(QuotedString(text, Quote.single).with_quotes())


def _parse(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None
