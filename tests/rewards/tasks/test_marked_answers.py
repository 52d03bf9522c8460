"""Rows for the judges of final answers ask for a mark and teach it, unless their run was stored without that rule."""

import pytest
import yaml

from grpo_recipes import Run
from grpo_recipes.data.final_answers import INSTRUCTION
from grpo_recipes.store.folder import RunFolder
from tests.support import runs

ROW = {"question": "How many?", "answer": "84"}


@pytest.mark.parametrize("reward", ["orchestrator", "math"])
def test_a_prompt_without_an_instruction_asks_for_the_mark_and_its_gold_reply_has_it(task, reward):
    (example,) = task(reward, [ROW | {"system": "Be brief."}], "dataset.task=text")[1].examples
    assert example.messages[0] == {"role": "system", "content": f"Be brief.\n\n{INSTRUCTION}"}
    assert example.demonstration == [{"role": "assistant", "content": "Answer: 84"}]


@pytest.mark.parametrize(("reward", "setting"), [("math", "dataset.task=math"), ("sql", "dataset.task=text")])
def test_nothing_is_added_to_a_prompt_that_asks_for_a_box_or_has_another_judge(task, reward, setting):
    (example,) = task(reward, [ROW], setting)[1].examples
    assert INSTRUCTION not in example.messages[0]["content"]


def test_with_live_tools_no_gold_reply_is_made_up(task):
    (example,) = task("orchestrator", [ROW], "dataset.task=text", "tools=calculator")[1].examples
    assert example.demonstration == []


@pytest.mark.parametrize(
    ("given", "taught"),
    [("It is 84.", "It is 84.\nAnswer: 84"), ("84", "Answer: 84"), ("\\boxed{84}",) * 2, ("It is 85.",) * 2],
)
def test_a_right_demonstration_gets_the_mark(task, given, taught):
    (example,) = task("orchestrator", [ROW | {"demonstration": given}], "dataset.task=text")[1].examples
    assert example.demonstration[-1]["content"] == taught


def test_generated_episodes_ask_for_the_mark_and_use_it():
    for example in runs.compose("experiment=orchestrator_cpu", "dataset.rows=10").load_examples().examples:
        assert example.messages[0]["content"] == INSTRUCTION
        assert example.demonstration[-1]["content"] == f"Answer: {example.answer}"


def test_a_gold_answer_that_cannot_be_judged_is_left_out_and_counted(task):
    answers = [r"\frac{1}{2}", r"\sqrt{x}", "C++", r"\frac{1}{", r"\sqrt{+}", "a long essay " * 20]
    _, rows = task("math", [ROW | {"answer": answer} for answer in answers])
    assert rows.dropped_by_reason() == {"gold answer cannot be parsed": 2, "gold answer is too long to compare": 1}


def test_a_run_that_was_stored_without_the_rule_keeps_its_prompts_and_takes_a_sentence(tmp_path):
    settings = runs.compose("experiment=orchestrator_cpu", "dataset.rows=10").to_settings()
    del settings["reward"]["marked_answers"]
    folder = RunFolder(tmp_path)
    folder.config.write_text(yaml.safe_dump(settings))
    run = Run.from_folder(folder)
    example = run.load_examples().examples[0]
    assert [message["role"] for message in example.messages] == ["user"]
    replies = [f"The answer is {example.answer}.", f"The answer is 1{example.answer}."]
    assert [run.build_scorer().score(reply, example).verdict.correct for reply in replies] == [True, False]
