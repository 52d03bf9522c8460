"""Runs inside the sandbox: loads a solution, runs the tests, and reports in one line. It imports nothing of ours.

The tests see only plain copies of what the solution returns, so its own `__eq__` decides nothing.
"""

import ast
import builtins
import collections
import datetime
import decimal
import fractions
import io
import math
import operator
import os
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, decimal.Decimal, fractions.Fraction),
    *(datetime.date, datetime.time, datetime.datetime, datetime.timedelta),
)
# Each of these would let a solution reach the grader's own variables.
_INTROSPECTION = ("sys._current_frames", "sys.settrace", "sys.setprofile", "sys.monitoring", "gc.get_", "ctypes")
_FRAMES = ("tb_frame", "gi_frame", "cr_frame", "ag_frame")
Texts = tuple[str, ...]


class Opaque:
    """An object of the solution's own making. It compares only with another of its class."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(self.value)

    def __iter__(self) -> Iterator[object]:
        return map(plain, self.value)


def _between_equals(name: str) -> Callable[[Opaque, object], object]:
    def operate(self: Opaque, other: object) -> object:
        if type(other) is Opaque and type(other.value) is type(self.value):
            return getattr(operator, name)(self.value, other.value)
        return NotImplemented

    return operate


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "sub"):
    setattr(Opaque, f"__{_name}__", _between_equals(_name))


class EqualsEverything(BaseException):
    pass


def plain(value: Any) -> Any:
    kind = type(value)
    if kind is Opaque or any(kind is known for known in _PLAIN):
        return value
    if (value == object()) is True:
        raise EqualsEverything
    for container in (list, tuple, set, frozenset, collections.deque):
        if issubclass(kind, container):
            return container(map(plain, container.__iter__(value)))
    if issubclass(kind, dict):
        return {plain(key): plain(item) for key, item in dict.items(value)}
    if kind in (type({}.keys()), type({}.items())):
        return set(map(plain, value))
    for scalar, copy in ((str, str.__str__), (int, int.__pos__), (float, float.__float__)):
        if issubclass(kind, scalar):
            return copy(value)
    return Opaque(value)


def truth(value: object) -> object:
    plain(value)
    return value


class Instrument(ast.NodeTransformer):
    """Passes what is compared through `plain`, and lets each assert fail by itself, for partial credit."""

    def __init__(self) -> None:
        self.asserts = 0
        self._guarded = 0

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            node.left, *node.comparators = (_through("plain", part) for part in (node.left, *node.comparators))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub):  # As in abs(result - expected) < 1e-6.
            node.left, node.right = _through("plain", node.left), _through("plain", node.right)
        return node

    def visit_Try(self, node: ast.AST) -> ast.AST:
        """The test itself may be waiting for the exception."""
        self._guarded += 1
        self.generic_visit(node)
        self._guarded -= 1
        return node

    visit_With = visit_Try

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        if self._guarded or isinstance(node.test, ast.Constant):
            return node
        node.test, self.asserts = _through("truth", node.test), self.asserts + 1
        record = f"try: pass\nexcept Exception: __failed__({self.asserts})\nelse: __held__({self.asserts})"
        wrapper: Any = ast.parse(record).body[0]
        wrapper.body = [node]
        return wrapper


def _through(function: str, node: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(f"__{function}__", ast.Load()), [node], [])


def _deny_introspection(event: str, arguments: Texts, events: Texts = _INTROSPECTION, frames: Texts = _FRAMES) -> None:
    gets_a_frame = event == "sys._getframe" or (event == "object.__getattr__" and arguments[1] in frames)
    if gets_a_frame or event.startswith(events):
        raise ValueError("not available here")  # The standard library expects this of sys._getframe.


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


def grade(code: str, stub: str, tests: list[str], names: list[str], token: str) -> None:
    """`stub` is the prompt's own code, which the tests take their helpers from. `names` are what they call."""
    instrument, held, failed = Instrument(), set[int](), set[int]()
    compiled = [compile(ast.fix_missing_locations(instrument.visit(ast.parse(text))), "test", "exec") for text in tests]
    originals = {module: dict(vars(module)) for module in (builtins, math)}
    scope: dict[str, Any] = {"__builtins__": dict(vars(builtins)), "__name__": "tests"}
    scope.update(__plain__=plain, __truth__=truth, __held__=held.add, __failed__=failed.add)
    solution = sys.modules["solution"] = types.ModuleType("solution")
    write, sys.stdout, sys.stderr = os.write, _Discard(), _Discard()
    try:
        exec(stub, scope)
    except SyntaxError:
        pass  # A bare signature.
    else:
        exec(stub, vars(solution))
    sys.addaudithook(_deny_introspection)
    ending = "crashes"
    try:
        # An indented reply continues the stub's function.
        exec(f"{stub}\n{code}" if code.lstrip("\r\n")[:1] in " \t" else code, vars(solution))
        own = {name: value for name, value in vars(solution).items() if name in names or name not in scope}
        scope.update({name: value for name, value in own.items() if name in names or name not in originals[builtins]})
        ending = "tests_fail"
        random.seed(0)
        for test in compiled:
            try:
                exec(test, scope)
            except Exception:
                failed.add(0)
    except EqualsEverything:
        held.clear()
        failed.add(0)
    except Exception:
        failed.add(0)
    for module, values in originals.items():
        for name, value in values.items():
            if module.__dict__.get(name) is not value:
                return
    share = len(held - failed) / (instrument.asserts or 1)
    write(1, f"\n{token} {ending if failed else 'passed'} {share:.4f}\n".encode())
