"""Teachers that lie, talk nonsense, throttle and stall."""

import itertools
import json
import re
import sys

import pytest

from grpo_recipes.synthesis.checks import Check
from tests.support import chat_server
from tests.support.teacher import calls_of, read_rows, teacher


def removed(printed, check):
    found = re.search(rf"(\d+)  {check.value}", printed)
    return int(found[1]) if found else 0


def with_arguments(value, **changes):
    if "arguments" not in value:
        return value
    return value | {"arguments": value["arguments"] | {k: v for k, v in changes.items() if k in value["arguments"]}}


def calls_made():
    return sys.modules["toy_orders"].Orders.calls


@pytest.mark.parametrize(
    ("answer", "check"),
    [
        ({"content": "Colourless green ideas \x1b[2J sleep."}, Check.READABLE),
        ({"content": '{"call": 7, "message": [], "next": null}'}, Check.READABLE),
        ({"content": '{"call": {"name": ["find"]}, "message": "\\ud83d"}'}, Check.SCHEMA),
        ({"content": "[" * 100_000}, Check.READABLE),
        (chat_server.Ended({"content": "", "reasoning_content": "Hmm"}, "length"), Check.WHOLE_REPLY),
    ],
)
def test_nonsense_gives_no_rows_soon_and_does_not_spoil_the_next_try(synthesize, listed, out, answer, check):
    printed, server = synthesize(lambda _: answer, listed, "teacher.concurrency=8", status=1)
    assert f"The teacher gave no usable row. Most often, {check.value}." in printed
    assert "\x1b" not in printed and not out.exists() and len(server.requests) <= 40
    synthesize(teacher(), listed, "rows=4")
    assert len(read_rows(out)) == 4


@pytest.mark.parametrize(
    ("lie", "check"),
    [
        ({"call": lambda call, _: call | {"name": "drop_table"}}, Check.SCHEMA),
        ({"call": lambda call, _: with_arguments(call, order="the first", customer=None)}, Check.SCHEMA),
        ({"call": lambda call, _: with_arguments(call, order=5, customer="Nobody")}, Check.RUNS),
        ({"message": lambda text, _: re.sub(r"\d+|(?<= )[A-Z][a-z]+", "that", text)}, Check.GROUNDED),
        ({"message": lambda text, _: f'{text} <tool_call>{{"name": "cancel"}}</tool_call>'}, Check.WORDS),
        ({"next": lambda *_: {"answer": "I have done it all."}}, Check.SOLVED),
        ({"next": lambda move, _: with_arguments(move, order=5, customer="Nobody")}, Check.GROUNDED),
    ],
)
def test_a_liar_gives_no_rows(synthesize, python, states, out, lie, check):
    printed, _ = synthesize(teacher(**lie), python, states, status=1)
    assert removed(printed, check) >= 6
    assert not out.exists()


def test_a_guess_is_not_run_and_the_row_shows_only_the_second_try(synthesize, python, states, out):
    def guesses_first(move, request):
        is_first = len(request["messages"]) == 2 and "drop the parcel of" in request["messages"][1]["content"]
        return {"name": "set_city", "arguments": {"order": 12345, "city": "Rome"}} if is_first else move

    _, server = synthesize(teacher(next=guesses_first), python, states, "rows=30")
    assert any("12345 is neither" in request["messages"][-1]["content"] for request in server.requests)
    assert not any("12345" in call for call in calls_made()) and "12345" not in out.read_text()
    assert ["find", "cancel"] in [[name for name, _ in calls_of(row)] for row in read_rows(out)]


def test_a_teacher_that_would_rather_talk_than_call_is_held_to_calls(synthesize, python, states, out):
    """As SmolLM3-3B does, it takes any way out that the reply's schema leaves it."""

    def talks(move, request):
        schema, is_first = json.dumps(request["response_format"]), len(request["messages"]) == 2
        ways_out = [kind for kind in ("ask", "answer") if f'"{kind}"' in schema]
        return {ways_out[0]: "Which order is it?"} if is_first and ways_out and "name" in move else move

    synthesize(teacher(next=talks), python, states, "rows=20")
    rows = read_rows(out)
    assert ["find", "cancel"] in [[name for name, _ in calls_of(row)] for row in rows]
    assert any(not calls_of(row) for row in rows)


def test_a_solution_with_a_further_write_is_removed(synthesize, python, states, out):
    def also_cancels(move, request):
        moved = re.search(r'"set_city", "arguments": \{"order": (\d+)', request["messages"][-2]["content"])
        return {"name": "cancel", "arguments": {"order": int(moved[1])}} if moved else move

    printed, _ = synthesize(teacher(next=also_cancels), python, states, "rows=20")
    assert removed(printed, Check.SOLVED) and "0 set_city" in printed
    assert all(name != "set_city" for row in read_rows(out) for name, _ in calls_of(row))


def test_a_write_that_changes_nothing_is_removed(synthesize, python, states, out):
    moves = itertools.count()

    def keeps_the_city(call, request):
        city = re.search(r'"city": "(\w+)"', request["messages"][1]["content"])[1]
        return with_arguments(call, city=city) if call["name"] == "set_city" and next(moves) else call

    printed, _ = synthesize(teacher(call=keeps_the_city), python, states, "rows=24")
    assert removed(printed, Check.EFFECT)
    assert all(row["state_changes"] for row in read_rows(out) if "set_city" in dict(calls_of(row)))


def test_a_lookup_that_nothing_needs_is_removed(synthesize, listed, out):
    printed, _ = synthesize(teacher(result=lambda *_: {"status": "fine"}), listed, "rows=20")
    assert removed(printed, Check.DEPENDENT)
    assert max(len(calls_of(row)) for row in read_rows(out)) == 1


def test_a_request_that_gives_the_missing_value_away_is_removed(synthesize, listed, out):
    lies = {"call": lambda call, _: with_arguments(call, order=7, customer="Ana", city="Rome")}
    lies["message"] = lambda text, _: f"{text} Ana, 7, Rome."
    printed, _ = synthesize(teacher(**lies), listed, "rows=200", status=3)
    assert removed(printed, Check.WITHHELD) and not any("ask" in row["id"] for row in read_rows(out))


def test_near_copies_are_removed_and_rows_without_calls_do_not_fill_the_file(synthesize, listed, out):
    words = itertools.count()

    def repeats(text, request):
        shows_a_call = "(" in request["messages"][-1]["content"]
        if not shows_a_call:
            return f"Play song {next(words)}."
        return f"If it is not too much trouble for you, look up Ana, thanks {next(words)}."

    lies = {"message": repeats, "call": lambda call, _: with_arguments(call, customer="Ana")}
    printed, _ = synthesize(teacher(**lies), listed, "teacher.concurrency=4", status=3)
    assert removed(printed, Check.NEW) and "no row teaches set_city" in printed
    assert [len(calls_of(row)) for row in read_rows(out)] == [1, 0, 0]


def test_tools_that_always_fail_do_not_keep_the_others_from_their_turn(synthesize, python, states, out):
    def breaks(call, _):
        return call if call["name"] == "set_city" else with_arguments(call, order=5, customer="Nobody")

    printed, _ = synthesize(teacher(call=breaks), python, states, "rows=6")
    assert "no row teaches cancel, find" in printed and len(read_rows(out)) == 6


def test_tools_whose_episodes_share_their_state_are_refused_at_the_first_write(synthesize, states):
    printed, server = synthesize(teacher(), "tools.use.shop._target_=toy_orders.SharedOrders", states, status=2)
    assert "is still there in another" in printed and len(server.requests) == 1


def test_throttling_and_stalls_are_waited_out(synthesize, listed, out):
    honest = teacher()
    faults = iter([429, None, chat_server.drips, None, 503])
    synthesize(lambda request: next(faults, None) or honest(request), listed, "rows=4", "teacher.timeout_seconds=2")
    assert len(read_rows(out)) == 4 and next(faults, "all met") == "all met"


def test_a_teacher_that_stalls_for_good_ends_the_command_with_its_rows_kept(synthesize, listed, out):
    honest, count = teacher(), itertools.count()

    def stalls(request):
        return honest(request) if next(count) < 12 else chat_server.drips

    printed, _ = synthesize(stalls, listed, "teacher.timeout_seconds=2", "teacher.retries=0", status=1)
    assert "teacher.timeout_seconds" in printed and "The same command goes on" in printed
    assert read_rows(out)


def test_a_server_without_structured_output_is_asked_in_words(synthesize, listed, out):
    honest = teacher()

    def chatty(request):
        if "response_format" in request:
            return chat_server.refusal("This response_format type is unavailable now")
        return {"content": f"<think>Well.</think>Here it is:\n```json\n{honest(request)['content']}\n```"}

    printed, server = synthesize(chatty, listed, "rows=6")
    assert len(read_rows(out)) == 6 and "refuses `response_format`" in printed
    assert sum("response_format" in request for request in server.requests) == 1


def test_only_the_named_key_is_sent_and_none_is_stored(synthesize, listed, out, monkeypatch):
    key = "kq7Zr2Vw9Xb4Nm8Ty3Lp"
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai-alone-1234")
    monkeypatch.setenv("TEACHER_KEY", key)
    printed, server = synthesize(lambda _: 401, listed, status=2)
    assert server.keys == {None} and "teacher.key_variable" in printed

    echoes = teacher(message=lambda text, _: f"{text} Use {key}.")
    printed, server = synthesize(echoes, listed, "rows=2", "teacher.key_variable=TEACHER_KEY")
    assert server.keys == {f"Bearer {key}"}
    assert key not in printed + "".join(file.read_text() for file in out.parent.glob("rows.*"))

    printed, _ = synthesize(teacher(), listed, f"teacher.request.api_key={key}", status=2)
    assert "teacher.key_variable=NAME" in printed and key not in printed
