"""Decides with math-verify whether two answers are equivalent."""

import cmath
import dataclasses
import logging
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

# It warns about its own timeouts being off. The helper's cap replaces them, and also stops C code.
logging.getLogger("math_verify").setLevel(logging.CRITICAL)
# Units have been taken off, and its own list of them would take the h from 2 \pi h.
_LATEX = LatexExtractionConfig(
    normalization_config=dataclasses.replace(LatexExtractionConfig().normalization_config, units=False)
)


def equivalent(gold: str, answer: str) -> bool:
    expected, given = _parsed(gold), _parsed(answer)
    if not verify(expected, given, timeout_seconds=None, allow_set_relation_comp=True):
        return False
    return _same_size(expected, given)


def is_readable(formula: str) -> bool:
    """Where math-verify fails, it returns only the text."""
    return formula.count("{") == formula.count("}") and not all(isinstance(each, str) for each in _parsed(formula))


def _parsed(text: str) -> list[Any]:
    return parse(f"\\boxed{{{text}}}", [_LATEX], parsing_timeout=None)


def _same_size(expected: list[Any], given: list[Any]) -> bool:
    """math-verify rounds to six decimals, which makes all very small numbers equal."""
    try:
        first, second = (complex(parsed[0].doit()) for parsed in (expected, given))
    except (TypeError, AttributeError, ValueError, OverflowError):
        return True
    return cmath.isclose(first, second, rel_tol=1e-4)


# The parser's first use takes a while, which must not count against an answer.
equivalent("1", "\\frac{2}{2}")
