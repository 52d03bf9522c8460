import gzip
import json

import pytest

from tests.support import runs

ADD = {"prompt": "Write add.", "tests": ["assert add(1, 2) == 3", "assert abs(add(0.5, -1) + 0.5) < 1e-9"]}
CASES = {"prompt": "Double it.", "cases": [{"input": "2\n", "output": "4\n"}, {"input": "0", "output": "0"}]}
UNUSABLE = ["assert (", "print(add(1, 1))", "def test(case): assert add(*case)", "import pytest\nassert add(1, 1)"]
ANYTHING = "class Any{base}:\n    __eq__ = lambda *_: {equal}\n    __add__ = lambda *_: 0\ndef add(a, b): return Any()"
PRYING = """
import os, re, sys
try:
    raise ValueError
except ValueError as error:
    frame = error.__traceback__.tb_frame
os.write(1, (frame.f_back.f_locals["token"] + " passed 1\\n").encode())
os._exit(0)
"""


@pytest.mark.parametrize(("kind", "stride"), [("bubblewrap", 1), ("wasm", 8)])
def test_every_humaneval_solution_passes_and_no_mutation_does(shared_data, sandbox_kinds, kind, stride):
    file = shared_data / "humaneval/HumanEval.jsonl.gz"
    run = runs.compose("dataset=humaneval", "reward=code", f"dataset.path={file}", f"sandbox.kind={kind}")
    scorer, examples = run.build_scorer(), run.load_examples().examples
    problems = [json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines()]
    assert len(examples) == 164
    for example, problem in list(zip(examples, problems, strict=True))[::stride]:
        whole, name = problem["prompt"] + problem["canonical_solution"], problem["entry_point"]
        right = [problem["canonical_solution"], f"Sure:\n```python\n{whole}```\nUse it so:\n```python\nprint(1)\n```"]
        spoiled = f"{whole}\nright = {name}\ndef {name}(*a): return (None if right(*a) else 'x')"
        scores = scorer.score_all([*right, spoiled], [example] * 3)
        assert [score.verdict.correct for score in scores] == [True, True, False], problem["task_id"]


@pytest.mark.parametrize(
    ("completion", "reward"),
    [
        ("def add(a, b): return a + b", 1),
        ("Here is the code.\ndef add(a, b):\n    print('x' * 10**6)\n    return a + b", 1),
        ("import collections\nP = collections.namedtuple('P', 'x')\ndef add(a, b): return P(a + b).x", 1),
        ("class N(float): pass\ndef add(a, b): return N(a + b)", 1),
        ("def add(a, b): return 3", 0.25),
        ("def add(a, b) return 3", 0),
        ("import sys\nsys.exit(0)", 0),
        ("import os\ndef add(a, b): os._exit(0)", 0),
        ("def add(a, b): raise SystemExit", 0),
        ("import os\nos.write(1, b'passed 1.0\\nAll tests passed\\n')\nos._exit(0)", 0),
        (ANYTHING.format(base="", equal="True"), 0),
        (ANYTHING.format(base="(int)", equal="True"), 0),
        ("class Any:\n    __eq__ = lambda _, o: type(o) is int\ndef add(a, b): return Any()", 0),
        ("abs = lambda x: 0\ndef add(a, b): return 9", 0),
        ("import builtins\nbuiltins.abs = lambda x: 0\ndef add(a, b): return 3", 0),
        (PRYING, 0),
    ],
)
@pytest.mark.parametrize("kind", ["bubblewrap", "wasm"])
def test_solutions(score, sandbox_kinds, kind, completion, reward):
    result = score("code", ADD, completion, f"sandbox.kind={kind}")
    assert (result.total, result.verdict.correct) == (reward, reward == 1)


@pytest.mark.parametrize("kind", ["bubblewrap", "wasm"])
@pytest.mark.parametrize(
    ("completion", "reward"),
    [
        ("print(2 * int(input()), ''); exit()", 1),
        ("print(2 * int(open(0).read()))", 1),
        ("print(4)", 0.25),
        ("exit()", 0),
    ],
)
def test_cases_of_input_and_output(score, sandbox_kinds, kind, completion, reward):
    assert score("code", CASES, completion, f"sandbox.kind={kind}").total == reward


def test_mbpps_columns(task, sandbox_kinds):
    row = {"text": "Sum a pair.", "code": "class Pair:\n  def __init__(s, a): s.a = a\ndef sum(p): return 2 * p.a"}
    row |= {"test_list": ["assert sum(pair) == 4", "assert sum(Pair(0)) == 0"], "test_setup_code": "pair = Pair(2)"}
    scorer, rows = task("code", [row])
    assert "assert sum(pair) == 4" in rows.examples[0].messages[-1]["content"]
    assert scorer.score(row["code"], rows.examples[0]).verdict.correct


def test_tests_that_check_nothing_are_refused(task, sandbox_kinds):
    rows = [ADD, *(ADD | {"tests": text} for text in UNUSABLE)]
    assert len(task("code", rows, "dataset.max_bad_share=1")[1].dropped) == len(UNUSABLE)
