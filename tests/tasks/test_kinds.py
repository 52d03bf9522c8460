"""More members of the kinds in cases/, and properties that hold for every gold answer."""

import json
import re
import time
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example
from grpo_recipes.rewards.extraction import Extraction
from grpo_recipes.rewards.final_answer import final_answer
from grpo_recipes.rewards.markdown import fenced_blocks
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
    """In a box, and in a sentence."""
    example = row(f"{gold:f}")
    return Math()(f"\\boxed{{{text}}}", example).correct, final_answer(f"That leaves {text} in all.", example).correct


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
    assert not correct(words | {"n": count}, words | {"n": 0}) and not correct(words | {"n": 0}, words | {"n": count})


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
        (r"2\sqrt{2}", [r"\sqrt{8} \text{ cm}"], [r"2\sqrt{2} \text{ million}"]),
    ],
)
def test_boxed_answers(gold, right, wrong):
    assert [text for text in right + wrong if Math()(f"\\boxed{{{text}}}", row(gold)).correct] == right


def test_what_stands_around_a_box():
    right = [r"\boxed{4} in a row, so \boxed{12}.", r"\boxed{12}, or \boxed{12.0}", r"It takes at least \boxed{12}."]
    wrong = [r"It is not \boxed{12}.", r"\boxed{12} million", r"\boxed{12} or 13.", r"\boxed{13}, \boxed{12}"]
    assert [text for text in right + wrong if Math()(text, row("12")).correct] == right


@pytest.mark.parametrize(
    ("gold", "request_", "right", "wrong"),
    [
        (
            "84",
            "A crate holds 14 jars. How many are in 6 crates?",
            [
                *("5 * 14 = 70, and 70 + 14 = 84.", "Five crates hold 70. One more makes 84.", "Eighty-four."),
                *("It is 84, not 14.", "84 = 14 × 6", "There are 84 jars. Each of the 6 crates has 14."),
            ],
            [
                *("I don't think it is 84.", "Is it 84?", "83\n85\n84", "Maybe 85. Maybe 84.", "84 + 1", "84-85"),
                *("84 is wrong.", "Between 84 and 90.", "The answer is 85. Or the answer is 84.", "the 84th", "85, 84"),
            ],
        ),
        (
            "Tessington",
            "In which town does the Harlow mill stand?",
            ["The Harlow mill stands in Tessington.", "It was built in Tessington.", "`Tessington`"],
            ["It is near Tessington.", "Brill, Tessington", "Brill. Tessington.", "it is brill. it is tessington."],
        ),
        ("blue", "Is the sky red or blue?", ["The sky is blue."], ["red blue", "Is the sky red or blue?"]),
        ("no", "Is 9 a prime?", ["No, it is not."], ["Yes and no.", "I have no idea."]),
    ],
)
def test_plain_replies(gold, request_, right, wrong):
    assert [text for text in right + wrong if final_answer(text, row(gold, request_)).correct] == right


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
        ("SELECT name FROM pet ORDER BY age LIMIT 2; -- young", "VALUES ('Rex'), ('Cy')", "VALUES ('Al'), ('Cy')"),
        ("SELECT name FROM pet ORDER BY age LIMIT 1, 2", "VALUES ('Cy'), ('Al')", "VALUES ('Cy'), ('Cy')"),
        ("SELECT name FROM pet LIMIT 1", "SELECT 'Cy'", "SELECT 'Di'"),
        (
            "SELECT name FROM pet ORDER BY age",
            "SELECT name FROM pet ORDER BY age, 1",
            "SELECT name FROM pet ORDER BY 1",
        ),
    ],
)
def test_rows_that_rank_alike_may_come_in_any_order(task, gold, right, wrong):
    scorer, rows = task("sql", [{"question": "?", "sql": gold, "ddl": PETS}])
    assert [scorer.score(f"```sql\n{q}\n```", rows.examples[0]).verdict.correct for q in (right, wrong)] == [
        True,
        False,
    ]


def test_gold_queries_that_cannot_judge_are_dropped_or_warned_of(task):
    queries = ["SELECT count(*) FROM toy", "SELECT * FROM (SELECT name FROM pet ORDER BY age DESC LIMIT 1)"]
    queries += ["SELECT * FROM (SELECT age FROM pet ORDER BY age DESC LIMIT 1)"]
    rows = [{"question": "?", "sql": query, "ddl": f"{PETS} CREATE TABLE toy (a)"} for query in queries]
    scorer, read = task("sql", rows, "dataset.max_bad_share=1")
    assert [example.id for example in read.examples] == ["1", "2"]
    assert read.warnings[0].endswith("1 of the rows, such as 1.")
    assert [scorer.score(f"SELECT '{name}'", read.examples[0]).total for name in ("Al", "Cy", "Rex")] == [1, 1, 0.1]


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
