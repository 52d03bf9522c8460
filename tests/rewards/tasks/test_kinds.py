"""More members of the kinds in cases/, and properties that hold for every gold answer."""

import json
import re
import time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example, Verdict
from grpo_recipes.chat.markdown import fenced_blocks
from grpo_recipes.rewards.extraction import Extraction
from grpo_recipes.rewards.final_answer import final_answer
from grpo_recipes.rewards.maths import Math
from grpo_recipes.rewards.tool_call import judge
from tests.support import runs

NUMBERS = st.decimals(min_value="-9999999", max_value="9999999", places=2).filter(bool)
NOTATIONS = [
    lambda n: f"{n:f}",
    lambda n: f"{n:,f}",
    lambda n: f"{n:,f}".replace(",", "{,}").replace("-", "−"),
    lambda n: f"{n:,f}".replace(",", "\\,"),
    lambda n: f"{n:e}",
    lambda n: re.sub(r"e\+?(.*)", r" \\times 10^{\1}", f"{n:e}"),
    lambda n: f"\\frac{{{n * 100:.0f}}}{{100}}",
    lambda n: f"{n / 1000:f} thousand",
    lambda n: f"{n:f} \\text{{ jars}}",
]
CHANGES = ["{} million", "{} dozen", "{} or more", "{} or 0", "more than {}", "not {}", "{} plus one", "{}%", "1{}"]


def row(answer, request="How many jars are left?", tools=()):
    return Example("0", [{"role": "user", "content": request}], list(tools), answer)


def verdicts(text, gold):
    """In a box, and on a last line."""
    example = row(f"{gold:f}")
    return Math()(f"\\boxed{{{text}}}", example).correct, final_answer(
        f"I have counted them.\nAnswer: {text}", example
    ).correct


@given(NUMBERS, st.sampled_from(NOTATIONS))
def test_a_change_of_notation_is_right(number, write):
    assert verdicts(write(number), number) == (True, True)


@given(NUMBERS, st.sampled_from(NOTATIONS), st.sampled_from([-1, 10, Decimal("0.1"), Decimal("1.01")]))
def test_a_change_of_value_is_wrong(number, write, factor):
    other = (number * factor).quantize(Decimal("0.01"))
    assert verdicts(write(other), number) == (other == number,) * 2


@given(NUMBERS.map(abs), st.sampled_from(CHANGES))
def test_words_that_change_the_meaning_are_wrong(number, change):
    assert verdicts(change.format(f"{number:f}"), number) == (False, False)


@given(
    st.dictionaries(
        st.sampled_from(["name", "town", "item"]), st.from_regex(r"[A-Z][a-z]{2,8}", fullmatch=True), min_size=1
    ),
    st.integers(1, 10**7),
)
def test_extracted_fields_may_change_their_notation_and_not_their_meaning(words, count):
    def correct(*objects):
        return Extraction()(" or ".join(map(json.dumps, objects)), row({"fields": words | {"n": count}})).correct

    shouted = {key.upper(): f' "{value.upper()}" ' for key, value in words.items()}
    assert correct({"n": f"{count:,}.0"} | shouted)
    for other in (count + 1, f"-{count}", f"{count}²", f"{count}'", f"{count}½", [count, 0]):
        assert not correct(words | {"n": other})
    assert not correct(words | {"n": count}, words | {"n": 0})
    assert not correct(words | {"n": 0}, words | {"n": count})


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("12000000", [r"12 \text{ million}", "1.2e7", "12 000 000"], ["12", "12 billion"]),
        (
            "12",
            ["x = 12", r"3 \times 4", r"\$12.00", r"\sqrt{144} \text{ cm}"],
            ["12x", "12k", r"12\pi", "12!", r"12\%"],
        ),
        ("5 km", ["5", r"5\text{ kilometres}"], ["5 m", "5 km/h", r"5 \text{ km}^2"]),
        ("1/3", ["0.333333", r"\dfrac{2}{6}"], ["0.33", "3/1"]),
        (r"25\%", ["0.25", r"\frac{1}{4}", "25"], [r"2.5\%", "25 hours"]),
        ("3:45 pm", [r"3:45 \text{ p.m.}", "03:45"], ["3:45 am", "1:15 pm"]),
        ("(3, 8)", ["3, 8"], ["8, 3", "[3, 8]"]),
        (r"\{1, 2\}", [r"\{2, 1\}", "2, 1"], ["(1, 2)"]),
        ("east", [r"\text{East}"], ["seat", r"\text{east or west}"]),
        ("xy", ["yx", r"x \cdot y"], ["x + y"]),
        (r"\frac{1}{10^{12}}", ["1e-12"], [r"\frac{2}{10^{12}}", "0"]),
        ("2026-03-04", [r"\text{2026-03-04}"], ["2019", "2026-04-03", "2025-03-03"]),
        ("2019", ["2019.0"], ["2026-03-04"]),
        ("3/4/2026", ["3/4/2026."], ["6/8/2026"]),
        ("1.2.10", ["$1.2.10$"], ["1.2.1"]),
        ("4 July", [r"\text{4 july}"], ["4", "4 June"]),
        ("1011_2", ["1011_{2}"], ["1011_3"]),
        ("H2O", [r"\text{H2O}"], ["O2H"]),
        ("C", ["(C)", r"\text{(C)}"], ["A", "C or D"]),
        ("2 1/4", ["2.25", r"2\frac{1}{4}", "9/4"], ["0.5", "21/4"]),
        ("1.234,5", ["1234.5", "1 234,5", "1234{,}5"], ["1.2345", "5, 1.234"]),
        ("18", ["x + y = 18", r"3 \times 6 = 18"], ["3 + 3 = 18", "18 milliards", "18万", "18 mille", "18 squared"]),
        ("18", ["total = 18"], ["x = 3, y = 18", "x != 18", "x >= 18", r"\text{nicht } x = 18", "18 thirds"]),
        (r"2\pi r h", [r"2 h r \pi"], [r"2\pi r"]),
        ("2x + 1", ["y = 1 + 2x"], [r"\text{not } y = 2x + 1"]),
        ("1, 2", ["2, 1", r"x = 1 \text{ or } x = 2"], ["1.2", "1"]),
        ("2 h 30 min", ["2h 30min"], ["3 h 20 min"]),
        ("0x1F", ["0x1f"], ["0x2F", "0"]),
        ("1/3", [r"0.\overline{3}", r".3\overline{33}"], [r"0.\overline{30}", r"-0.\overline{3}"]),
        (r"-1.1\overline{6}", ["-7/6", "-1.166667"], ["-1.16", r"-1.\overline{16}"]),
        (r"\frac{\pi}{2}", [r"\frac\pi2", r"\dfrac \pi 2"], [r"\frac2\pi", r"\frac\pi3"]),
        ("x^{12} + 1", ["1 + x**12", "**x**12 + 1**"], ["x**2 + 1", "12x + 1"]),
        ("2k + 2", ["2+2k"], ["4"]),
        ("2.5", ["2½", r"\approx 2.5"], ["½"]),
        ("1,3", ["1, 3", "1.3"], ["3, 1", "13"]),
        (r"\sqrt{2}", ["1.414214"], ["1.41"]),
        ("-1/2", [r"-\frac12", r"\frac{-1}{2}", "-.5"], [r"\frac12"]),
        (r"2\sqrt{2}", [r"\sqrt{8} \text{ cm}"], [r"2\sqrt{2} \text{ million}"]),
    ],
)
def test_boxed_answers(gold, right, wrong):
    assert [text for text in right + wrong if Math()(f"\\boxed{{{text}}}", row(gold)).correct] == right


def test_what_stands_around_a_box():
    right = [r"\boxed{4} in a row, so \boxed{12}.", r"\boxed{12}, or \boxed{12.0}", r"It takes at least \boxed{12}."]
    right += [r"\boxed{12} dozen", r"\boxed{13}. Nein: \boxed{12}", "\\boxed{12}\nAnswer: She has 12 jars left."]
    wrong = [r"\boxed{13}, \boxed{12}", r"\boxed{13} ou bien \boxed{12}", r"\boxed{13}或者\boxed{12}"]
    wrong += ["\\boxed{13}\nor\n\\boxed{12}", "\\boxed{12}\nI slipped.\nAnswer: 13"]
    assert [text for text in right + wrong if Math()(text, row("12")).correct] == right


@pytest.mark.parametrize("reward", [final_answer, Math()])
@pytest.mark.parametrize(
    ("gold", "request_", "right", "wrong"),
    [
        (
            "84",
            "A crate holds 14 jars. How many are in 6 crates?",
            [
                *(
                    "84.",
                    "**84**",
                    "84 jars",
                    "That was easy. Answer: 84",
                    "**Final answer:** $84$",
                    "Answer\uff1a\uff18\uff14",
                ),
                *("Answer: 14 × 6 = 84", "Answer: 83\nI slipped.\nAnswer: 84", "## Answer:\n$$\n84\n$$"),
            ],
            [
                *("I don't think it is 84.", "Is it 84?", "83\n85\n84", "Maybe 85. Maybe 84.", "84 + 1", "84-85"),
                *("84 is wrong.", "Between 84 and 90.", "The answer is 85. Or the answer is 84.", "the 84th", "85, 84"),
                *("The answer is 84.", "Ce n'est pas 84.", "Answer: 84\nNo, it is 85.", "Wrong answer: 84", "14 * 6"),
                *("Answer: nicht 84", "Answer: 84 oder 85", "Answer: 84?", "Answer:", "84以上"),
            ],
        ),
        (
            "Tessington",
            "In which town does the Harlow mill stand?",
            ["`Tessington`", "It stands by the river.\nAnswer: tessington."],
            ["It is near Tessington.", "Brill, Tessington", "Brill. Tessington.", "it is brill. it is tessington."],
        ),
        ("84", "还剩多少个苹果?", ["84个苹果", "算好了。Answer: 84"], ["84万", "不是84"]),
        ("blue", "Is the sky red or blue?", ["Answer: Blue"], ["red blue", "Is the sky red or blue?"]),
        ("no", "Is 9 a prime?", ["No."], ["Yes and no.", "I have no idea."]),
    ],
)
def test_marked_and_bare_replies(reward, gold, request_, right, wrong):
    assert [text for text in right + wrong if reward(text, row(gold, request_)).correct] == right


@pytest.mark.parametrize("reward", [final_answer, Math()])
def test_prose_counts_only_towards_the_lenient_accuracy(reward):
    example = row("84", "How many jars are in 6 crates?")
    assert reward("There are 84 jars in 6 crates.", example) == Verdict(False, lenient=True, mistake="format")
    assert reward("There are 84 or 85.", example) == Verdict(False, mistake="no_final_answer")


@pytest.mark.parametrize("ending", ["", "\nAnswer: 84"])
def test_an_echo_of_the_tools_result_earns_nothing(ending):
    verdict = final_answer(f"<tool_response>\n84\n</tool_response>{ending}", row("84"))
    assert verdict == Verdict(False, lenient=True, mistake="format")


def test_an_episode_may_not_answer_with_the_sum_that_it_should_work_out():
    assert not final_answer("Answer: 14 * 6", row("84", "What is 14 * 6?")).correct


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("1.10", ["1.10", 1.1], ["1.1"]),
        (12.5, ["12.50", "12,5"], ["125"]),
        ("1.200,50", [1200.5], [1.2]),
        ([[1, 2], [3, 4]], [[["1", 2], [3, 4.0]]], [[[3, 4], [1, 2]], [[2, 1], [3, 4]]]),
    ],
)
def test_extracted_numbers_keep_their_digits_and_order(gold, right, wrong):
    example = row({"fields": {"n": gold}})
    assert [value for value in right + wrong if Extraction()(json.dumps({"n": value}), example).correct] == right


def test_a_version_keeps_its_digits_even_as_a_number():
    example = row({"fields": {"os_version": "1.10"}})
    assert [Extraction()(f'{{"os_version": {n}}}', example).correct for n in ("1.10", "1.1")] == [True, False]


def test_declining():
    example = row([], tools=[{"name": "ring_bell"}])
    right = ["I can only use ring_bell(), sorry.", "我不能这样做。", "The set {1, 2} has two members."]
    wrong = ["ring_bell()", "[ring_bell(tower=1)]", "Action: ring_bell", "name: ring_bell\nargs: {}", "ring_bell"]
    wrong += ['I call ring_bell {"tower": 1}', "functions.ring_bell(3)", "qwerty }{ lorem", "no no no no no no", "null"]
    assert [text for text in right + wrong if judge(text, example).correct] == right
    assert judge("", example).mistake == "no_reply"


@pytest.mark.parametrize(
    "text",
    [
        "Use ```sql SELECT 1``` here.",
        "So: ```sql\nSELECT 1```",
        "> ```sql\n> SELECT 1\n> ```",
        "- ```sql\n  SELECT 1\n  ```",
        '<answer>\n```sql title="a"\nSELECT 1\n``` That is all.\n</answer>',
        "      ```sql\r\n      SELECT 1\r\n      ```",
    ],
)
def test_fences(text):
    assert [block.strip() for block in fenced_blocks(text, "sql")] == ["SELECT 1"]


PETS = "CREATE TABLE pet (name TEXT, age INT); INSERT INTO pet VALUES ('Rex', 3), ('Bo', 5), ('Al', 5), ('Cy', 5);"


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("SELECT name FROM pet ORDER BY age LIMIT 2; -- young", "Rex Cy", "Al Cy"),
        ("SELECT name FROM pet ORDER BY age LIMIT 1, 2", "Cy Al", "Cy Cy"),
        ("SELECT name FROM pet LIMIT 1", "Cy", "Di"),
        ("SELECT name FROM pet ORDER BY age", "Rex Al Bo Cy", "Al Bo Cy Rex"),
    ],
)
def test_rows_that_rank_alike_may_come_in_any_order(task, gold, right, wrong):
    def giving(names):
        return " UNION ALL ".join(f"SELECT '{name}' FROM pet WHERE age = 3" for name in names.split())

    scorer, rows = task("sql", [{"question": "?", "sql": gold, "ddl": PETS}])
    assert [scorer.score(giving(names), rows.examples[0]).verdict.correct for names in (right, wrong)] == [True, False]


def test_gold_queries_that_cannot_judge_are_left_out_and_counted(task):
    queries = [
        "SELECT * FROM (SELECT age FROM pet ORDER BY age DESC LIMIT 1)",
        "SELECT * FROM (SELECT name FROM pet ORDER BY age DESC LIMIT 1)",
        "SELECT name FROM (SELECT age, name FROM pet ORDER BY age DESC LIMIT 1)",
        "SELECT name, max(age) FROM pet",
        "SELECT random() FROM pet",
        "SELECT name FROM pet WHERE age != age",
    ]
    _, read = task("sql", [{"question": "?", "sql": query, "ddl": PETS} for query in queries])
    assert [example.id for example in read.examples] == ["0"]
    assert read.dropped_by_reason() == {"gold query depends on a tie or on chance": 4, "gold query finds nothing": 1}


def test_a_gold_query_on_empty_tables_is_a_bad_row(task):
    ddl = f"{PETS} CREATE TABLE toy (a)"
    rows = [{"question": "?", "sql": f"SELECT count(*) FROM {table}", "ddl": ddl} for table in ("toy", "pet")]
    assert task("sql", rows, "dataset.max_bad_share=1")[1].dropped_by_reason() == {"gold query cannot judge": 1}


@pytest.mark.parametrize("what", ["name", "count(*)"])
def test_where_the_gold_query_finds_nothing_only_its_meaning_is_right(task, what):
    scorer, rows = task("sql", [{"question": "?", "sql": f"SELECT {what} FROM pet WHERE age > 90", "ddl": PETS}])
    right = [f"SELECT {what} FROM pet AS p WHERE NOT p.age <= 90"]
    wrong = [f"SELECT {what} FROM pet WHERE {test}" for test in ("0", "age > 100", "age < 0", "name = 'Di'")]
    wrong += ["SELECT 0", "SELECT 1 WHERE 0", "SELECT 0 FROM pet LIMIT 1", "SELECT age FROM pet WHERE age > 90"]
    assert [query for query in right + wrong if scorer.score(query, rows.examples[0]).verdict.correct] == right


def test_a_query_that_reads_no_table_earns_nothing(score):
    assert score("sql", {"question": "?", "sql": "SELECT count(*) FROM pet", "ddl": PETS}, "SELECT 4").total == 0


@pytest.mark.parametrize("kind", ["bubblewrap", "wasm"])
def test_every_way_to_write_tests_runs_them(task, sandbox_kinds, kind):
    tests = [
        "def check():\n    assert add(1, 2) == 3",
        "class TestAdd:\n    def setup_method(self): self.n = 3\n    def test(self): assert add(1, 2) == self.n",
        "async def test_add():\n    assert add(1, 2) == 3",
        "import sys\nsys.exit(0 if add(1, 2) == 3 else 1)",
        "from unittest import TestCase, main\nclass T(TestCase):\n    def test_a(self):\n"
        "        self.assertRaises(TypeError, add, 1, None)\n        self.assertIn(add(1, 2), [3])\nmain()",
    ]
    scorer, rows = task("code", [{"question": "add", "tests": text} for text in tests], f"sandbox.kind={kind}")
    replies = ["def add(a, b): return a + b", "def add(a, b): return a * b", "def add(a, b): raise SystemExit(0)"]
    for example in rows.examples:
        assert [score.verdict.correct for score in scorer.score_all(replies, [example] * 3)] == [True, False, False]


def test_a_program_may_be_spread_over_blocks(score, sandbox_kinds):
    reply = "```python\ndef twice(n): return 2 * n\n```\nThen:\n```python\nprint(twice(int(input())))\n```"
    assert score("code", {"question": "?", "cases": [{"input": "2", "output": "4"}]}, reply).verdict.correct


@pytest.mark.parametrize(
    "reply",
    [
        "```\ndef twice(n): return 2 * n\n```\nUse it so:\n```python\nprint(twice(4))\n```",
        "```\ndef twice(n): return 2 * n\n```\n```python\nfrom solution import twice\ndef demo(): twice(4)\n```",
        "```python\ndef twice(n): return 2 * n\n```\nIts signature:\n```\ndef twice(n) -> int\n```",
    ],
)
def test_a_solution_in_a_bare_fence_counts_beside_labelled_blocks(score, sandbox_kinds, reply):
    assert score("code", {"question": "?", "tests": "assert twice(2) == 4"}, reply).verdict.correct


@pytest.mark.parametrize("kind", ["bubblewrap", "wasm"])
def test_a_solution_may_import_the_standard_library(score, sandbox_kinds, kind):
    modules = "argparse, colorsys, configparser, fnmatch, html.parser, logging, secrets, shlex, threading, tomllib"
    reply = f"import {modules}, xml.etree.ElementTree\ndef size(text): return len(text.encode('cp1252'))"
    problem = {"question": "?", "tests": "assert size('é') == 1"}
    assert score("code", problem, reply, f"sandbox.kind={kind}").verdict.correct


def test_stated_values_count_in_lists_and_in_xml(score):
    order = {"items": [{"name": "tea", "n": 2}, {"name": "jam", "n": 3}], "note": "free text"}
    rows = {"prompt": "Order two tea and 3 jam.", "schema": {"type": "object"}, "example": order}
    swapped = {"items": [{"name": "tea", "n": 3}, {"name": "jam", "n": 2}]}
    replies = {"items": order["items"][::-1]}, swapped
    assert [score("schema", rows, json.dumps(reply)).verdict.correct for reply in replies] == [True, False]
    xsd = '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"><xs:element name="a" type="xs:int"/></xs:schema>'
    rows = {"prompt": "The age is 7.", "schema": xsd, "example": "<a>7</a>"}
    assert [score("schema", rows, f"<a>{n}</a>").verdict.correct for n in (7, 0)] == [True, False]


def test_blanks_fail_every_generated_schema_row():
    run = runs.compose("experiment=schema_cpu", "dataset.rows=50")
    scorer = run.build_scorer()
    for example in run.load_examples().examples:
        blanks = {key: type(value)() for key, value in json.loads(example.answer["example"]).items()}
        replies = json.dumps(blanks), example.answer["example"]
        assert [scorer.score(reply, example).verdict.correct for reply in replies] == [False, True]


@pytest.mark.parametrize(
    "piece",
    ["1 ", "1,", "a", "a ", " ", "{", '{"a":1}', "```", "```sql ", "> - ```\nb\n", "\\boxed{1}", "\\text{", "(", "or "],
)
def test_scoring_takes_linear_time(piece):
    """A quadratic step would take a minute on text of this length."""
    text, started = piece * (50_000 // len(piece)), time.process_time()
    for example in (row("1"), row("a b"), row([], tools=[{"name": "a"}]), row({"fields": {"a": 1}})):
        for reward in (final_answer, judge, Extraction()):
            reward(text, example)
    fenced_blocks(text, "sql")
    assert time.process_time() - started < 20
