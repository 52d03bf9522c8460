"""`reward=code`: the model's Python must pass the row's tests, in the sandbox."""

import inspect
import re
import secrets

from grpo_recipes.config.schema import Sandbox
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards import code_grader
from grpo_recipes.rewards.replies import after_thinking, fenced_blocks, gold
from grpo_recipes.sandbox.runner import Outcome, Runner

_PARTIAL = 0.5
_DEFINITION = re.compile(r"^(?:def |class |import |from \S+ import |@\w)", re.MULTILINE)
_PROSE = re.compile(r"\s*+[A-Z][a-z']*+[ ,!:][^=\n]*+\n")


class Code:
    def __init__(self, sandbox: Sandbox) -> None:
        self._runner, self._grader = Runner(sandbox), inspect.getsource(code_grader)

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        if not (answer := gold(example, "tests", "cases")):
            return None
        if not (code := find_code(completion, answer.get("names") or [])).strip():
            return Verdict(False, mistake="no_code")
        if "cases" in answer:
            return self._run_cases(code, answer["cases"])
        return self._run_tests(code, answer.get("stub", ""), answer["tests"], answer.get("names") or [])

    def write_answer(self, example: Example) -> str | None:
        answer = gold(example, "tests", "cases")
        return f"```python\n{answer['solution']}\n```" if answer and answer.get("solution") else None

    def _run_tests(self, code: str, stub: str, tests: list[str], names: list[str]) -> Verdict:
        # Only a line with this token counts, and the solution cannot see it.
        token = secrets.token_hex(16)
        arguments = (code, stub, tests, names, token)
        outcome = self._runner.run(f"{self._grader}\ngrade(*{arguments!a})\n")
        if not (report := re.search(rf"{token} (\w+) ([\d.]+)\n", outcome.output)):
            return Verdict(False, mistake=_ending(outcome))
        ending, share = report[1], float(report[2])
        return Verdict(True) if ending == "passed" else Verdict(False, mistake=ending, credit=_PARTIAL * share)

    def _run_cases(self, code: str, cases: list[dict[str, str]]) -> Verdict:
        passed, mistake = 0, None
        for case in cases:
            outcome = self._runner.run(code, case["input"])
            if outcome.limit or outcome.status:
                mistake = mistake or (_ending(outcome) if outcome.limit else "crashes")
            elif _lines(outcome.output) != _lines(case["output"]):
                mistake = mistake or "tests_fail"
            else:
                passed += 1
            if outcome.limit:
                break  # Each further case would cost the whole limit again.
        return Verdict(False, mistake=mistake, credit=_PARTIAL * passed / len(cases)) if mistake else Verdict(True)


def find_code(completion: str, names: list[str]) -> str:
    """The last block that defines what is asked for: later ones often only show its use."""
    text = after_thinking(completion) or ""
    if not (blocks := fenced_blocks(text, ["python", "python3", "py"])):
        start = _DEFINITION.search(text) if _PROSE.match(text) else None
        return text[start.start() :] if start else text
    wanted = [block for block in blocks if any(f"def {name}" in block or f"class {name}" in block for name in names)]
    return (wanted or [block for block in blocks if "def " in block or "input" in block] or blocks)[-1]


def _ending(outcome: Outcome) -> str:
    return f"out_of_{outcome.limit}" if outcome.limit else "exits_early"


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.strip("\r\n").rstrip().splitlines()]
