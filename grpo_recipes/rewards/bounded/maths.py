"""Decides with math-verify whether two answers are equivalent."""

import cmath
import logging
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

# It warns about its own timeouts being off. The helper's cap replaces them, and also stops C code.
logging.getLogger("math_verify").setLevel(logging.CRITICAL)


def equivalent(gold: str, answer: str) -> bool:
    expected, given = (
        parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()], parsing_timeout=None) for text in (gold, answer)
    )
    return bool(verify(expected, given, timeout_seconds=None, allow_set_relation_comp=True)) and _same_size(
        expected, given
    )


def _same_size(expected: list[Any], given: list[Any]) -> bool:
    """math-verify rounds to six decimals, which makes all very small numbers equal."""
    try:
        first, second = (complex(parsed[0].doit()) for parsed in (expected, given))
    except (TypeError, AttributeError, ValueError, OverflowError):
        return True
    return cmath.isclose(first, second, rel_tol=1e-4)


# The parser's first use takes a while, which must not count against an answer.
equivalent("1", "\\frac{2}{2}")
