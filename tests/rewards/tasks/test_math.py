import json
import time

import pytest

from tests.support import runs


def test_every_gsm8k_answer_is_correct_and_no_mutation_is(shared_data):
    file = shared_data / "gsm8k/test.jsonl"
    run = runs.compose("experiment=math", f"dataset.path={file}")
    scorer, examples = run.build_scorer(), run.load_examples().examples
    solutions = [json.loads(line)["answer"] for line in file.read_text().splitlines()]
    assert len(examples) == 1319
    for example, solution in zip(examples, solutions, strict=True):
        work, number = solution.rpartition("####")[0], int(example.answer.replace(",", ""))
        right = [solution, f"<think>\\boxed{{-1.5}}</think>So it is $\\boxed{{{number}}}$."]
        wrong = [f"{work}#### {number + 1}", f"\\boxed{{{-number or 7}}}", f"#### {number}.5", work]
        assert [scorer.score(text, example).verdict.correct for text in right + wrong] == [True] * 2 + [False] * 4


@pytest.mark.parametrize(
    ("gold", "completion", "reward"),
    [
        ("1/2", r"\boxed{\frac{2}{4}}", 1),
        (r"\frac{1}{2}", r"\boxed{0.5}", 1),
        ("x^2+2x+1", r"\boxed{(x+1)^2}", 1),
        (r"2\sqrt{2}", r"\boxed{\sqrt{8}}", 1),
        ("(1, 2)", r"\boxed{(1,2)}", 1),
        (18, r"\boxed{\frac{36}{2}}", 1),
        (18, r"\boxed{18 \text{ dollars}}", 1),
        (1800, "#### **$1,800.00** ", 1),
        (18, "#### Step 1\nAdd.\n#### Step 2\nAdd.\n#### 18 eggs.", 1),
        (18, r"\boxed{17}. No, wait: \boxed{18}", 1),
        (18, r"\boxed{18}. No, wait: \boxed{17}", 0.1),
        (18, "#### 18 million", 0.1),
        (84, "#### 84 people", 1),
        (84, "#### 84 tens", 0.1),
        ("025", r"\boxed{25}", 1),
        ("02134", r"\boxed{02134}", 1),
        ("02134", r"\boxed{2134}", 0.1),
        ("03/2024", r"\boxed{6/4048}", 0.1),
        (18, "It is 18.", 0),
        (18, r"<think>\boxed{18}", 0),
        (18, r"\boxed{16} \boxed{17} \boxed{18}", 0),
        (18, r"\boxed{17, 18}", 0),
        (18, r"\boxed{3 6}", 0),
        (18, r"\boxed{17 \text{ or } 18}", 0),
        (18, "#### 16 17 18", 0),
    ],
)
def test_answers(score, gold, completion, reward):
    result = score("math", {"question": "?", "answer": gold}, completion)
    assert (result.total, result.verdict.correct) == (reward, reward == 1)


def test_an_answer_that_takes_forever_is_cut_short_and_the_next_is_scored(task):
    scorer, rows = task("math", [{"question": "?", "answer": "2"}], "reward.terms.math_reward.seconds=0.5")
    started = time.monotonic()
    tower, after = scorer.score_all([r"\boxed{9^{9^{9^{9}}}}", r"\boxed{1+1}"], rows.examples * 2)
    assert not tower.verdict.correct
    assert after.verdict.correct
    assert time.monotonic() - started < 60


def test_a_spreadsheets_numbers_are_read(task):
    scorer, rows = task("math", [{"question": "?", "answer": text} for text in ("1.205E+03", "1,205", "12,5")])
    assert rows.examples[0].answer == "1205"
    assert [scorer.score("1205", row).verdict.correct for row in rows.examples] == [True, True, False]
    assert scorer.score("12.5", rows.examples[2]).verdict.correct
