"""`dataset.where`: a JMESPath expression that says which rows to keep."""

import difflib
import functools
import json
import operator
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError, ParseError
from jmespath.visitor import TreeInterpreter

from grpo_recipes.core.errors import InputError, first_line, refuse, suggestion
from grpo_recipes.core.example import Note
from grpo_recipes.data.files.row import Row, column_name
from grpo_recipes.data.parsing.values import BadRow, is_blank, parsed
from grpo_recipes.system.personal import Masker
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible

LEFT_OUT = "a row that dataset.where leaves out"
_EXAMPLE = "\"dataset.where=rating >= 4 && feedback != 'bad'\""
# JMESPath wants its numbers between backticks, which a shell would run as a command.
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`|\[[-\d:\s]+\]"""
_BARE_LITERAL = re.compile(rf"{_QUOTED}|(?<![\w.])(-?\d+(?:\.\d+)?|(?i:true|false|null))(?![\w.])")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*|,\d\d?)?|\.\d+)(?:[eE][-+]?\d+)?")
_ORDERINGS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "nan": None}
_MOST_VALUES = 200
_OPERATORS = ("comparator", "and_expression", "or_expression", "not_expression", "function_expression")

Node = dict[str, Any]
# What a row has at the expression's paths, such as `rating` or `scores[].value`, by their number.
Values = dict[int, object]


def as_value(cell: object) -> object:
    """What a cell stands for, since a table has its numbers, its truth values and its gaps as text."""
    if is_blank(cell):
        return None
    if not isinstance(cell, str):
        return cell
    text = unicodedata.normalize("NFKC", cell).strip().lower()
    if _NUMBER.fullmatch(text):
        is_whole = text.lstrip("+-").isdecimal() and len(text) < 100
        return int(text) if is_whole else float(text.replace(",", "."))
    return _WORDS.get(text, cell)


def unpacked(cell: object) -> object:
    """A table has a nested value as JSON text."""
    if isinstance(cell, str) and cell.lstrip().startswith(("{", "[")):
        try:
            return parsed(cell, "a cell")
        except BadRow:
            return cell
    return None if is_blank(cell) else cell


class RowFilter:
    def __init__(self, expression: str) -> None:
        self._setting = f"dataset.where={visible(expression)}"
        text = _BARE_LITERAL.sub(lambda found: f"`{found[1].lower()}`" if found[1] else found[0], expression)
        try:
            tree = jmespath.compile(text).parsed
        except JMESPathError as error:
            cause = error.msg if isinstance(error, ParseError) and hasattr(error, "msg") else "it is incomplete"
            raise InputError(
                f"{self._setting}: not a JMESPath expression ({cause}). Compare with == or !=, join with && or ||, "
                f"put text in single quotes and the whole in double ones, as in {_EXAMPLE}."
            ) from None
        self._paths: list[Node] = []
        self._tree = self._without_paths(tree)
        # An error is that of one request, which was usually sent again.
        self._shared = [place for place, path in enumerate(self._paths) if "error" not in repr(path).lower()]
        self._cells = _CellInterpreter()
        self._covered = 0
        self._rows = 0
        self._kept = 0

    @property
    def names(self) -> set[str]:
        return self._cells.found

    @property
    def used(self) -> set[str]:
        """The names that it filters by. A filter that leaves nothing out has not dealt with them."""
        return self.names if self._kept < self._rows else set()

    def shared_values(self, row: Row) -> Values:
        """Those that may hold for the row's whole conversation."""
        return {place: self._evaluate(self._paths[place], row.values, row) for place in self._shared}

    def keeps(self, row: Row, lent: Sequence[list[Values]] = ()) -> bool:
        """`lent` has, for each conversation that the row belongs to, its other records' values where the row has none.

        The row must pass with all those of one conversation.
        """
        own = {place: self._evaluate(path, row.values, row) for place, path in enumerate(self._paths)}
        is_kept = any(self._passes(own, others, row) for others in lent or [[{}]])
        self._covered += bool(lent)
        self._rows += 1
        self._kept += is_kept
        return is_kept

    def report(self) -> Iterator[Note]:
        if not self._rows:
            return
        refuse(map(_shown, self._unknown_names()))
        refuse(map(_shown, self._misspelled_texts()))
        values = "".join(
            f" {name} has {', '.join(list(seen)[:6])}{' and more' if len(seen) > 6 else ''}."
            for name, seen in self._cells.values.items()
        )
        if not self._kept:
            raise InputError(_shown(f"{self._setting} keeps none of the {self._rows} rows.{values}"))
        if self._kept == self._rows:
            yield Note(_shown(f"{self._setting} leaves out none of the {self._rows} rows.{values}"), warns=True)
            return
        yield Note(f"dataset.where keeps {self._kept} of {self._rows} rows")
        if self._covered:
            yield Note(f"for dataset.where, {self._covered} rows take a value that they lack from their conversation")
        incomparable = self._cells.incomparable
        if incomparable:
            cause = f"{incomparable.total()} values cannot be compared, such as {next(iter(incomparable))}"
            yield Note(_shown(f"{self._setting}: {cause}. They count as false."), warns=True)
        for text, seen in self._cells.compared.items():
            if text and text not in seen:
                yield Note(_shown(f"{self._setting}: no row has {text!r}.{values}"), warns=True)

    def _without_paths(self, node: Node) -> Node:
        """The expression on a list of a row's values, with an index in place of each path."""
        if node["type"] in _OPERATORS:
            return node | {"children": [self._without_paths(child) for child in node["children"]]}
        if node["type"] in ("literal", "expref"):
            return node
        self._paths.append(node)
        return {"type": "index", "value": len(self._paths) - 1, "children": []}

    def _passes(self, own: Values, others: list[Values], row: Row) -> bool:
        # One record may have the thumbs, and another the stars.
        filled = functools.reduce(operator.or_, others, own)
        return not any(_is_false(self._evaluate(self._tree, list((filled | other).values()), row)) for other in others)

    def _evaluate(self, node: Node, value: object, row: Row) -> object:
        try:
            return self._cells.visit(node, value)
        except (JMESPathError, TypeError) as error:
            raise InputError(_shown(f"{self._setting} fails at {row.place}: {first_line(error):.200}")) from None

    def _unknown_names(self) -> Iterator[str]:
        for name, others in self._cells.missed.items():
            if column_name(name) not in self._cells.found:
                yield (
                    f"{self._setting}: no row has `{name}`. {suggestion(name, others)} If it is meant as text, "
                    f"put it in single quotes and the whole in double ones, as in {_EXAMPLE}."
                )

    def _misspelled_texts(self) -> Iterator[str]:
        for text, seen in self._cells.compared.items():
            by_lower_case = {value.lower(): value for value in seen}
            # Ids, dates and versions are alike without being misspelled.
            if text in seen or re.search(r"\d", text):
                continue
            # Nor is `unresolved` a slip for `resolved`, in a log that happens to have none.
            alike = difflib.get_close_matches(text.lower(), by_lower_case, cutoff=0.8)
            for value in (value for value in alike if abs(len(value) - len(text)) <= 1):
                yield f"{self._setting}: no row has {text!r}. Did you mean {by_lower_case[value]!r}?"
                break


class _CellInterpreter(TreeInterpreter):
    """Gives a row of a table the meaning that it has as JSON, and notes what the expression met."""

    def __init__(self) -> None:
        super().__init__()
        self.found: set[str] = set()
        # By a name that was looked for in vain, the names that were there.
        self.missed: dict[str, set[str]] = defaultdict(set)
        # By a name, some of its values. By a text in the expression, some of those that it was compared with.
        self.values: dict[str, dict[str, None]] = defaultdict(dict)
        self.compared: dict[str, set[str]] = defaultdict(set)
        self.incomparable: Counter[str] = Counter()

    def visit_field(self, node: Node, value: object) -> object:
        name = node["value"]
        fields = value if isinstance(value, dict) else {}
        key = name if name in fields else next((key for key in fields if _same_name(key, name)), None)
        if key is None:
            if len(self.missed[name]) < _MOST_VALUES:
                self.missed[name].update(map(str, fields))
            return None
        self.found.add(column_name(name))
        cell = unpacked(fields[key])
        if not isinstance(cell, dict | list) and len(self.values[name]) < _MOST_VALUES:
            self.values[name][f"{cell!r:.40}" if isinstance(cell, str) else json.dumps(cell, default=str)] = None
        return cell

    def visit_comparator(self, node: Node, value: object) -> bool | None:
        left, right = (self.visit(child, value) for child in node["children"])
        if node["value"] in _ORDERINGS:
            result = _ordered(node["value"], left, right)
            if result is None and as_value(left) is not None and as_value(right) is not None:
                self.incomparable[f"{left!r:.40} with {right!r:.40}"] += 1
            return result
        self._note_texts(node["children"], left, right)
        return _equal(left, right) == (node["value"] == "eq")

    def visit_not_expression(self, node: Node, value: object) -> bool:
        return _is_false(self.visit(node["children"][0], value))

    def visit_function_expression(self, node: Node, value: object) -> object:
        """A row that lacks its tags contains none."""
        try:
            return super().visit_function_expression(node, value)
        except JMESPathTypeError as error:
            if error.current_value is None:
                return False
            raise

    def _is_false(self, value: object) -> bool:
        return _is_false(value)

    def _note_texts(self, children: list[Node], left: object, right: object) -> None:
        for child, other in zip(children, (right, left), strict=True):
            if child["type"] == "literal" and isinstance(child["value"], str) and isinstance(other, str):
                seen = self.compared[child["value"]]
                if len(seen) < _MOST_VALUES or other == child["value"]:
                    seen.add(other.strip())


@functools.lru_cache(maxsize=1024)
def _same_name(key: object, name: str) -> bool:
    return column_name(str(key)) == column_name(name)


def _is_false(value: object) -> bool:
    return not as_value(value)


def _equal(left: object, right: object) -> bool:
    """Two texts are compared as texts, so that the code 02134 is not 2134."""
    if isinstance(left, str) and isinstance(right, str):
        return left.strip() == right.strip()
    return as_value(left) == as_value(right)


def _ordered(ordering: str, left: Any, right: Any) -> bool | None:
    """Numbers by their size, and other texts by the alphabet, which suits ISO dates."""
    numbers: list[Any] = [as_value(left), as_value(right)]
    if all(isinstance(number, int | float) for number in numbers):
        return _ORDERINGS[ordering](*numbers)
    # Parquet and workbooks have dates of their own.
    texts = [side.isoformat() if hasattr(side, "isoformat") else side for side in (left, right)]
    if all(isinstance(text, str) for text in texts):
        return _ORDERINGS[ordering](*texts)
    return None


def _shown(text: str) -> str:
    return visible(redact(Masker().mask(text)))
