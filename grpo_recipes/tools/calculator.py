"""Arithmetic by walking the expression's tree, with every number bounded."""

import ast
import math
import operator
import re
from collections.abc import Callable

_LONGEST = 500
_MOST_BITS = 4096
_CONSTANTS = {"pi": math.pi, "e": math.e}
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "floor", "ceil")},
    **{function.__name__: function for function in (abs, min, max)},
    "round": lambda number, digits=None: round(number, digits and max(-300, min(digits, 300))),
}


def _power(base: float, exponent: float) -> float:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MOST_BITS:
        raise ValueError("the result is too large")
    return base**exponent


_OPERATORS: dict[type, Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Pow: _power,
}


def calculator(expression: str) -> str:
    """Compute an arithmetic expression, such as 12 * (3 + 4)."""
    if len(expression) > _LONGEST:
        raise ValueError(f"the expression is longer than {_LONGEST} characters")
    text = expression.strip().replace("^", "**").replace("×", "*").replace("÷", "/").replace("−", "-")
    if not re.search("[a-z]", text):  # Among a function's arguments, a comma is no separator of thousands.
        text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    try:
        result = _value(ast.parse(text, mode="eval").body)
    except (SyntaxError, MemoryError):
        raise ValueError("that is not an arithmetic expression") from None
    return f"{result:.15g}" if isinstance(result, float) else str(result)


def _value(node: ast.expr) -> float:
    result: object
    match node:
        case ast.Constant(value):
            result = value
        case ast.Name(name) if name in _CONSTANTS:
            result = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            result = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            result = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise ValueError(f"only numbers, + - * / // % ** and {', '.join(_FUNCTIONS)} are known")
    if isinstance(result, bool) or not isinstance(result, int | float):
        raise ValueError("only real numbers are known")
    fits = result.bit_length() <= _MOST_BITS if isinstance(result, int) else math.isfinite(result)
    if not fits:
        raise ValueError("the result is too large")
    return result
