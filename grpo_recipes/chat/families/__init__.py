"""A module for each model family, which writes a call, reads it and gives its response template.

Every module here is found by itself. Its `SYNTAXES` maps values of `reward.call_syntax` to a `Family`.
"""

import importlib
import pkgutil
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter

from grpo_recipes.chat.family import Family
from grpo_recipes.core.messages import FunctionCall


def find_families() -> dict[str, Family]:
    families: dict[str, Family] = {}
    for module in pkgutil.iter_modules(__path__):
        families |= importlib.import_module(f"{__name__}.{module.name}").SYNTAXES
    return families


FAMILIES = find_families()


def known_syntax(name: object) -> str:
    """A validator. It refuses an unknown name in the same words as any other setting with choices."""
    choices: Any = Literal["auto", *FAMILIES]
    return TypeAdapter(choices).validate_python(name)


Syntax = Annotated[str, BeforeValidator(known_syntax)]


def family_of(syntax: Syntax) -> Family:
    """A plan replaces `auto` by the model's syntax. Without a model it means the commonest one."""
    return FAMILIES.get(syntax, FAMILIES["hermes"])


def write_calls(calls: Sequence[FunctionCall], syntax: Syntax, respelled: bool = False) -> str:
    family = family_of(syntax)
    write = family.write_respelled if respelled and family.write_respelled else family.write
    texts = [write(call["name"], call.get("arguments", {})) for call in calls]
    opening, closing = family.around_calls
    return opening + family.between_calls.join(texts) + closing


def marked_syntax(reply: str) -> Syntax | None:
    """The syntax whose mark the reply holds, whichever model wrote it."""
    marked = [syntax for syntax, family in FAMILIES.items() if family.mark and re.search(family.mark, reply)]
    return min(marked, key=lambda syntax: FAMILIES[syntax].mark_rank, default=None)
