"""The person's own prompts, which have no answers."""

import json

from grpo_recipes import compose
from tests.support import chat_server, models
from tests.support.teacher import calls_of, read_rows, shops, teacher, write_lines


def prompts(tmp_path):
    rows = []
    for shop, goal in zip(shops(3), ("drop the parcel of {}", "look up {}", "drop the parcel of Nobody"), strict=True):
        customer = next(iter(shop["orders"].values()))["customer"]
        rows.append({"prompt": f"Please {goal.format(customer)}."} | shop)
    return f"dataset.path={write_lines(tmp_path / 'prompts.jsonl', rows)}"


def examples_in(out, *settings):
    run = compose("dataset=file", f"dataset.path={out}", *settings, config_dir=models.CONFIG_DIR)
    return run.load_examples().examples


def test_only_the_episodes_that_the_reward_accepts_are_kept(synthesize, python, tmp_path, out):
    reward = ["reward=none", "reward.terms.cancels._target_=toy_orders.cancels_something"]
    printed, _ = synthesize(teacher(), python, prompts(tmp_path), *reward)
    assert "1  the judge did not accept" in printed and "1  a call failed" in printed
    (example,) = examples_in(out, python, *reward)
    assert example.messages[0]["content"].startswith("Please drop") and example.synthesized_by == "big"
    called = [turn["tool_calls"][0]["function"]["name"] for turn in example.demonstration if "tool_calls" in turn]
    assert called == ["find", "cancel"] and "orders" in example.columns
    assert not synthesize(teacher(), python, prompts(tmp_path), *reward)[1].requests


def test_without_a_judge_the_teacher_must_agree_with_itself(synthesize, python, tmp_path, out):
    def wavers(move, request):
        return {"decline": "No."} if request["temperature"] and "look up" in request["messages"][1]["content"] else move

    printed, _ = synthesize(teacher(next=wavers), python, prompts(tmp_path))
    assert "1  the teacher did not solve the request again" in printed
    assert [[name for name, _ in calls_of(row)] for row in read_rows(out)] == [["find", "cancel"]]
    assert len(examples_in(out, python)) == 1


def test_a_prompt_for_a_file_of_tools_may_need_several_calls(synthesize, listed, tmp_path, out):
    path = tmp_path / "prompts.csv"
    path.write_text("question\nWhere are the orders of Ana and Ben?\n")
    calls = [{"name": "find", "arguments": {"customer": name}} for name in ("Ana", "Ben")]
    synthesize(teacher(next=lambda *_: calls), listed, f"dataset.path={path}")
    assert [example.answer for example in examples_in(out)] == [calls]


def test_an_llm_judge_grades_plain_replies(synthesize, tmp_path, out):
    path = write_lines(tmp_path / "prompts.jsonl", [{"prompt": "Greet Ana."}, {"prompt": "Greet Ben."}])

    def grades(request):
        return {"content": json.dumps({"score": 9 if "Hello, Ana" in request["messages"][1]["content"] else 2})}

    with chat_server.serving(grades) as judge:
        options = {"endpoint": judge.url, "model": "judge", "rubric": "Friendly"}
        reward = ["reward=llm_judge", *(f"reward.terms.llm_judge.{name}={value}" for name, value in options.items())]
        synthesize(
            lambda _: {"content": "Hello, Ana!"} if "Ana" in str(_) else {"content": "No."},
            f"dataset.path={path}",
            *reward,
        )
    (example,) = examples_in(out, *reward)
    assert example.demonstration == [{"role": "assistant", "content": "Hello, Ana!"}]
    printed, _ = synthesize(teacher(), f"dataset.path={path}", f"out={out}.2", status=2)
    assert "only a judge can check" in printed


def test_only_new_and_changed_prompts_are_paid_for_once_some_have_passed(synthesize, listed, tmp_path, out):
    path = write_lines(
        tmp_path / "prompts.jsonl", [{"prompt": "Please look up Ana."}, {"prompt": "Please look up Ben."}]
    )
    synthesize(lambda _: {"content": "Hmm."}, listed, f"dataset.path={path}", status=1)
    synthesize(teacher(), listed, f"dataset.path={path}")
    write_lines(path, [{"prompt": "Please look up Ana."}, {"prompt": "Please look up Cleo."}])
    _, server = synthesize(teacher(), listed, f"dataset.path={path}")
    assert {request["messages"][1]["content"] for request in server.requests} == {"Please look up Cleo."}
    assert [calls_of(row)[0][1]["customer"] for row in read_rows(out)] == ["Ana", "Cleo"]
