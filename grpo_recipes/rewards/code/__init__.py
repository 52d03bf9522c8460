"""`reward=code`: the model's Python must pass the row's tests, in the sandbox."""

import ast
import builtins
import inspect
import keyword
import re
import secrets
from collections.abc import Callable

from grpo_recipes.chat.markdown import fenced_blocks
from grpo_recipes.chat.replies import after_thinking, gold
from grpo_recipes.config.schema import Sandbox
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.code import grader
from grpo_recipes.sandbox.runner import Outcome, Runner

_PARTIAL = 0.5
_MOST_BLOCKS = 12
_LONGEST_BLOCK = 100_000
_IMPORT = re.compile(r"import |from \S+ import ")
_DEFINITION = re.compile(r"^(?:def |class |import |from \S+ import |@\w)", re.MULTILINE)
_DEFINED = re.compile(r"^(?:(?:async )?def |class )(\w+)|^(\w+) ?= ?lambda\b", re.MULTILINE)
_CONSTANT = re.compile(r"^[A-Z_][A-Z_\d]*+ ?=", re.MULTILINE)
_PROSE = re.compile(r"\s*+[A-Z][a-z']*+[ ,!:][^=\n]*+\n")


class Code:
    def __init__(self, sandbox: Sandbox) -> None:
        self._runner = Runner(sandbox)
        self._grader = inspect.getsource(grader)

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        answer = gold(example, "tests", "cases")
        if not answer:
            return None
        blocks = _find_blocks(completion)
        if not blocks[-1].strip():
            return Verdict(False, mistake="no_code")
        if "cases" in answer:
            return self._run_cases(_program(blocks), answer["cases"])
        names = answer.get("names") or []
        solution = _solution(blocks, set(names) or _called(answer["tests"]))
        return self._run_tests(solution, answer.get("stub", ""), answer["tests"], names)

    def write_answer(self, example: Example) -> str | None:
        answer = gold(example, "tests", "cases")
        return f"```python\n{answer['solution']}\n```" if answer and answer.get("solution") else None

    def write_wrong_answer(self, example: Example) -> str | None:
        """What the tests call exists, and does nothing."""
        answer = gold(example, "tests", "cases")
        if not answer:
            return None
        names = answer.get("names") or sorted(_called(answer.get("tests", [])))
        return "\n".join(["```python", "pass", *(f"def {name}(*_, **__): pass" for name in names), "```"])

    def _run_tests(self, code: list[tuple[str, bool]], stub: str, tests: list[str], names: list[str]) -> Verdict:
        # Only a line with this token counts, and the solution cannot see it.
        token = secrets.token_hex(16)
        arguments = (code, stub, tests, names, token)
        outcome = self._runner.run(f"{self._grader}\ngrade(*{arguments!a})\n")
        report = re.search(rf"{token} (\w+) ([\d.]+)\n", outcome.output)
        if not report:
            return Verdict(False, mistake=_ending(outcome))
        ending, share = report[1], float(report[2])
        return Verdict(True) if ending == "passed" else Verdict(False, mistake=ending, credit=_PARTIAL * share)

    def _run_cases(self, code: str, cases: list[dict[str, str]]) -> Verdict:
        passed = 0
        mistake = None
        for case in cases:
            outcome = self._runner.run(code, case["input"])
            if outcome.limit:
                mistake = mistake or _ending(outcome)
                break  # Each further case would cost the whole limit again.
            if outcome.status:
                mistake = mistake or "crashes"
            elif _lines(outcome.output) != _lines(case["output"]):
                mistake = mistake or "tests_fail"
            else:
                passed += 1
        return Verdict(False, mistake=mistake, credit=_PARTIAL * passed / len(cases)) if mistake else Verdict(True)


def _find_blocks(completion: str) -> list[str]:
    text = after_thinking(completion) or ""
    blocks = fenced_blocks(text, r"py(?:thon)?\d?", in_language=_is_solution)
    if blocks:
        return blocks[-_MOST_BLOCKS:]
    start = _DEFINITION.search(text) if _PROSE.match(text) else None
    return [text[start.start() :] if start else text]


def _is_solution(block: str) -> bool:
    """Whether a bare fence holds code, and not a sample of output or a sketch."""
    if not (_DEFINITION.search(block) or _defined(block) or re.search(r"\binput\(|\bstdin\b|open\(0", block)):
        return False
    try:
        ast.parse(block[:_LONGEST_BLOCK])
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return False
    return True


def _solution(blocks: list[str], wanted: set[str]) -> list[tuple[str, bool]]:
    """The blocks that define something, and whether each may fail. Only the last answer may not."""
    last = _last_answer(blocks, lambda block: _defined(block) & wanted)
    defining = [
        n for n, block in enumerate(blocks) if n == last or _DEFINITION.search(block) or _CONSTANT.search(block)
    ]
    return [(blocks[n], n != last) for n in defining]


def _program(blocks: list[str]) -> str:
    """The last block that reads the input, after the earlier ones that it needs."""
    last = _last_answer(blocks, lambda block: re.search(r"\binput\b|\bstdin\b|open\(0", block))
    missing = set(re.findall(r"\w+", blocks[last])) - _defined(blocks[last])
    needed = [b for b in blocks[:last] if _defined(b) & missing or all(map(_IMPORT.match, b.strip().splitlines()))]
    return "\n".join([*needed, blocks[last]])


def _last_answer(blocks: list[str], is_answer: Callable[[str], object]) -> int:
    """Where no block is an answer, the last that defines a function, or else the last of all."""
    answers = [n for n, block in enumerate(blocks) if is_answer(block)]
    with_functions = [n for n, block in enumerate(blocks) if "def " in block]
    return max(answers or with_functions, default=len(blocks) - 1)


def _defined(code: str) -> set[str]:
    return {function or assigned for function, assigned in _DEFINED.findall(code)}


def _called(tests: list[str]) -> set[str]:
    text = "\n".join(tests)
    called = set(re.findall(r"(?<![\w.])(?<!def )([^\W\d]\w*)\(", text))
    return {name for name in called - _defined(text) if not keyword.iskeyword(name) and not hasattr(builtins, name)}


def _ending(outcome: Outcome) -> str:
    return f"out_of_{outcome.limit}" if outcome.limit else "exits_early"


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip("\r\n").rstrip().splitlines()]
