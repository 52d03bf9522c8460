"""Which key an OpenAI-compatible server gets."""

import os
import re

from grpo_recipes.core.errors import InputError

OPENAI_KEY = "OPENAI_API_KEY"
# With its hosts for data residency, such as eu.api.openai.com.
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE | re.ASCII)


def is_openai(url: str) -> bool:
    return bool(_OPENAI.fullmatch(url))


def variable_for(url: str, named: str | None) -> str | None:
    """The environment variable with the server's key. Only OpenAI gets a key that nobody has named."""
    return named or (OPENAI_KEY if is_openai(url) else None)


def key_in(variable: str | None) -> str:
    key = os.environ.get(variable, "").strip() if variable else ""
    # The HTTP library's own error would quote the key.
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key
