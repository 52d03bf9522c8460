"""Runs inside the sandbox: loads a solution, runs the tests, and reports in one line. It imports nothing of ours.

The tests see only plain copies of what the solution returns, so its own `__eq__` decides nothing.
"""

import ast
import builtins
import collections
import contextlib
import datetime
import decimal
import fractions
import functools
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


class TestsEnded(BaseException):
    """The tests' own exit. A solution's SystemExit is never taken for it."""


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

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        owner = getattr(node.func, "value", None)
        method = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if method in ("exit", "quit", "SystemExit") and (owner is None or getattr(owner, "id", None) == "sys"):
            node.func = ast.Name("__exit__", ast.Load())
        elif method in ("assertTrue", "assertFalse"):
            node.args = [_through("truth", node.args[0]), *node.args[1:]]
        elif method.startswith("assert") and not any(word in method for word in ("Is", "Raises", "Warns", "Logs")):
            node.args = [part if isinstance(part, ast.Starred) else _through("plain", part) for part in node.args]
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
        node.test = _through("truth", node.test)
        self.asserts += 1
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


def _end(status: object = None) -> None:
    raise AssertionError(status) if status else TestsEnded


def _unstarted(trees: list[ast.Module]) -> list[str]:
    """The tests' own functions that nothing calls, as pytest's are written, and their classes of tests."""
    used = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    names = []
    for node in (node for tree in trees for node in tree.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name not in used:
            checks = node.name.startswith("test") or any(isinstance(part, ast.Assert) for part in ast.walk(node))
            if checks and len(node.args.args) == len(node.args.defaults):
                names.append(node.name)
        elif isinstance(node, ast.ClassDef):
            names.append(node.name)
    return names


def _runs_of(test: Any) -> list[Callable[[], object]]:
    if not issubclass(type(test), type):
        return [test]
    methods = [name for name in dir(test) if name.startswith("test") and callable(getattr(test, name))]
    if hasattr(test, "debug"):
        # unittest's own runner reads the frames of a traceback, which nobody may do here.
        cases = [test(name).debug for name in methods if not hasattr(getattr(test, name), "__unittest_skip__")]
        test.setUpClass()
        return cases

    def run(name: str) -> object:
        instance = test()
        set_up = getattr(instance, "setup_method", None)
        if set_up:
            set_up(*[name][: set_up.__code__.co_argcount - 1])
        return getattr(instance, name)()

    return [functools.partial(run, name) for name in methods if test.__name__.startswith("Test")]


def _holds(run: Callable[[], object]) -> bool:
    try:
        result = run()
        if isinstance(result, types.CoroutineType):
            with contextlib.suppress(StopIteration):
                while True:
                    result.send(None)
    except TestsEnded:
        pass
    except Exception:
        return False
    return True


def _load(blocks: list[tuple[str, bool]], stub: str, into: dict[str, Any]) -> None:
    for code, may_fail in blocks:
        tolerated = (Exception, SystemExit) if may_fail else ()
        with contextlib.suppress(*tolerated):
            # An indented reply continues the stub's function.
            exec(f"{stub}\n{code}" if code.lstrip("\r\n")[:1] in " \t" else code, into)


def grade(blocks: list[tuple[str, bool]], stub: str, tests: list[str], names: list[str], token: str) -> None:
    """`stub` is the prompt's own code, which the tests take their helpers from. `names` are what they call."""
    instrument = Instrument()
    # The asserts by their numbers, which begin at 1. 0 stands for any other failure.
    held: set[int] = set()
    failed: set[int] = set()
    trees = [ast.parse(text) for text in tests]
    unstarted = _unstarted(trees)
    compiled = [compile(ast.fix_missing_locations(instrument.visit(tree)), "test", "exec") for tree in trees]
    trusted: list[Any] = [builtins, math]
    if any("unittest" in text for text in tests):
        import traceback
        import unittest

        vars(unittest)["main"] = vars(traceback)["clear_frames"] = lambda *_, **__: None
        trusted += [unittest, unittest.TestCase]
    originals = {owner: dict(vars(owner)) for owner in trusted}
    scope: dict[str, Any] = {"__builtins__": dict(vars(builtins)), "__name__": "tests"}
    scope.update(__plain__=plain, __truth__=truth, __held__=held.add, __failed__=failed.add, __exit__=_end)
    solution = sys.modules["solution"] = types.ModuleType("solution")
    write = os.write  # The solution may replace the module's.
    sys.stdout, sys.stderr = _Discard(), _Discard()
    with contextlib.suppress(SyntaxError):  # A bare signature.
        exec(stub, scope)
        exec(stub, vars(solution))
    sys.addaudithook(_deny_introspection)
    ending = "crashes"
    outcomes = [False]
    try:
        _load(blocks, stub, vars(solution))
        own = {name: value for name, value in vars(solution).items() if name in names or name not in scope}
        scope.update({name: value for name, value in own.items() if name in names or name not in originals[builtins]})
        ending = "tests_fail"
        random.seed(0)
        scope["__name__"] = "__main__"
        scripts = [_holds(functools.partial(exec, test, scope)) for test in compiled]
        outcomes = [_holds(run) for name in unstarted if name in scope for run in _runs_of(scope[name])]
        if not (all(scripts) and all(outcomes)):
            failed.add(0)
    except EqualsEverything:
        held.clear()
        failed.add(0)
    except Exception:
        failed.add(0)
    for owner, values in originals.items():
        for name, value in values.items():
            if owner.__dict__.get(name) is not value:
                return
    share = len(held - failed) / instrument.asserts if instrument.asserts else sum(outcomes) / (len(outcomes) or 1)
    write(1, f"\n{token} {ending if failed else 'passed'} {share:.4f}\n".encode())
