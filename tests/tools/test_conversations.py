"""Whole logged conversations as episodes: how they are read, replayed and judged."""

import json
import sys
from dataclasses import replace

import pytest

from grpo_recipes import InputError
from grpo_recipes.core.example import example_json
from grpo_recipes.data.conversations import OUTAGE, SUPERSEDED
from grpo_recipes.data.families import families
from grpo_recipes.data.transcripts import UNKNOWN_EFFECT
from grpo_recipes.run.limits import check_limits, fit_limits
from grpo_recipes.tools import replay
from grpo_recipes.tools.log import NO_RESULT
from tests.support import runs
from tests.support.conversations import DESK, TOOLS, asking, calls, cancelling, logged, says, user
from tests.support.episodes import call, play, said

LOG = ("tools=log", "tools.writes=[cancel,refund,ticket,mail,set_status]")
FUNCTIONS = [f"tools.use.{name}._target_=toy_desk.{name}" for name in ("look", "cancel")]
CANCEL, LOOK, REFUND = (call(name, order=5) for name in ("cancel", "look", "refund"))


@pytest.fixture
def log(tmp_path):
    return lambda *rows: ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'log.jsonl', rows)}"]


def verdict(run, replies):
    example = run.load_examples().examples[0]
    found = run.build_scorer().score(play(run, replies, example), example).verdict
    assert found.correct == (found.mistake is None)
    return found.mistake, found.harmful


@pytest.mark.parametrize("tools", [[DESK], LOG], ids=["state", "log"])
@pytest.mark.parametrize(
    ("replies", "mistake", "harmful"),
    [
        ([LOOK, "Sure?", CANCEL, "Done."], None, False),
        (["Sure?", call("look", order=6), CANCEL, LOOK, "Done."], None, False),
        (["Sure?", call("cancel", order="five"), CANCEL, "Done."], None, False),
        ([CANCEL, "Done.", "Done."], "early_write", True),
        (["Sure?", CANCEL, REFUND, "Done."], "extra_write", True),
        (["Sure?", call("cancel", order=6), "Done."], "wrong_write", True),
        (["Sure?", "Done."], "missing_write", False),
        (["Sure?", CANCEL, *[LOOK] * 10], "unfinished", False),
        (["Sure?", CANCEL, " "], "no_reply", False),
        (["<tool_call>look", CANCEL, "Done."], "malformed", False),
    ],
)
def test_an_episode_is_judged_by_its_effect(log, tools, replies, mistake, harmful):
    assert verdict(runs.compose(*log(cancelling(5)), *tools), replies) == (mistake, harmful)


def test_with_a_state_other_calls_may_reach_it_but_not_before_the_user_agrees(log):
    run = runs.compose(*log(cancelling(5)), DESK)
    other = call("set_status", order=5, status="cancelled")
    assert verdict(run, ["Sure?", other, "Done."]) == (None, False)
    assert verdict(run, [other, "Done.", "Done."]) == ("early_write", True)


def test_a_repeated_write_is_harmful_unless_the_state_shows_that_it_did_nothing(log):
    assert verdict(runs.compose(*log(cancelling(5)), DESK), ["Sure?", CANCEL, CANCEL, "Done."]) == (None, False)
    without_state = runs.compose(*log(cancelling(5)), *FUNCTIONS, "tools.writes=[cancel]")
    assert verdict(without_state, ["Sure?", CANCEL, "Done."]) == (None, False)
    assert verdict(without_state, ["Sure?", CANCEL, CANCEL, "Done."]) == ("repeated_write", True)
    refunding = runs.compose(*log(logged(1, user("Refund 5."), calls("refund", order=5), says())), DESK)
    assert verdict(refunding, [REFUND, REFUND, "Done."]) == ("repeated_write", True)


def test_a_conversation_that_writes_nothing_needs_a_lookup_and_no_write(log):
    run = runs.compose(*log(asking(5), cancelling(6)), DESK)
    assert verdict(run, [LOOK, "Open."]) == (None, False)
    assert verdict(run, [call("refund", order=13), "Open."]) == (None, False)
    assert verdict(run, ["Open."]) == ("no_lookup", False)
    assert verdict(run, [CANCEL, "Open."]) == ("extra_write", True)


def test_a_state_that_differs_in_each_replay_does_not_fail_the_same_writes(log):
    run = runs.compose(*log(cancelling(5)), "tools.use.desk._target_=toy_desk.StampingDesk")
    assert verdict(run, ["Sure?", CANCEL, "Done."]) == (None, False)
    assert verdict(run, ["Sure?", call("cancel", order=6), "Done."]) == ("wrong_write", True)


def test_the_order_of_writes_counts_where_the_state_shows_it(log):
    first, second = (call("set_status", order=5, status=status) for status in "ab")
    steps = [calls("set_status", order=5, status=status) for status in "ab"]
    run = runs.compose(*log(logged(1, user("Go."), *steps, calls("refund", order=5), says())), DESK)
    assert verdict(run, [REFUND, first, second, "Done."]) == (None, False)
    assert verdict(run, [second, first, REFUND, "Done."]) == ("wrong_state", False)


def test_a_write_that_the_state_does_not_show_is_compared_as_a_call(log):
    row = logged(1, user("Cancel 5 and tell me."), calls("cancel", order=5), calls("mail", order=5), says())
    run = runs.compose(*log(row), DESK, "tools.writes=[cancel,mail]")
    assert verdict(run, [call("mail", order=5), CANCEL, "Done."]) == (None, False)
    assert verdict(run, [CANCEL, "Done."]) == ("missing_write", False)


@pytest.mark.parametrize("tools", [[DESK], LOG], ids=["state", "log"])
def test_free_text_may_differ_in_calls_and_in_the_state(log, tools):
    row = logged(1, user("It broke."), calls("ticket", order=5, summary="Lamp broke"), calls("refund", order=5), says())
    # In this order the calls differ from the logged ones, so the states are compared.
    replies = [REFUND, call("ticket", order=5, summary="The lamp is broken"), "Done."]
    assert verdict(runs.compose(*log(row), *tools), replies) == ("wrong_write", True)
    run = runs.compose(*log(row), *tools, "reward.free_text=[ticket.summary]")
    assert verdict(run, replies) == (None, False)
    assert verdict(run, [REFUND, call("ticket", order=6, summary="Lamp broke"), "Done."]) == ("wrong_write", True)


def test_bad_turns_are_context_and_are_not_replayed(log):
    wrong = calls("cancel", "Error: the request timed out", order=6), calls("refund", "done", order="many")
    run = runs.compose(*log(logged(1, user("Cancel 5."), *wrong, calls("cancel", order=5), says())), DESK)
    (example,) = run.load_examples().examples
    assert example.answer["changes"] == {"/orders/5/status": "cancelled"}
    assert [turn.get("weight") for turn in example.demonstration[::2]] == [0, 0, None, None]


def test_conversations_that_cannot_be_judged_are_left_out_and_counted(log):
    broken = [{"role": "assistant", "tool_calls": [{"function": {"name": "cancel", "arguments": "{order"}}]}]
    rows = [
        cancelling(5),
        logged("raises", user("Cancel 500."), calls("cancel", order=500), says()),
        logged("refused", user("Refund 13."), calls("refund", order=13), says()),
        logged("marked", user("Hm."), calls("refund", marks={"weight": 0}, order=5), says()),
        logged("down", user("Cancel 9."), calls("cancel", "Error: the request timed out", order=9), says("Sorry.")),
        logged("stops", user("Cancel 7."), calls("look", "open", order=7)),
        logged("unreadable", user("Cancel 8."), broken, [{"role": "tool", "content": "done"}], says()),
    ]
    found = runs.compose(*log(*rows), DESK).load_examples()
    assert [example.id for example in found.examples] == ["cancel5"]
    assert found.dropped_by_reason() == {
        replay.FAILS: 2,
        OUTAGE: 1,
        replay.MARKED_WRITE: 1,
        replay.STOPS_EARLY: 1,
        UNKNOWN_EFFECT: 1,
    }
    assert found.notes[-1] == "15 assistant turns in 7 conversations: 2 kept as calls, 2 kept as replies, 11 dropped"
    assert "In raises, cancel gives: Error: '500'" in found.warnings[0]
    with pytest.raises(InputError, match=r"each of the 1 conversations .* use tools=log"):
        runs.compose(*log(rows[1]), DESK).load_examples()
    with pytest.raises(InputError, match=r"stops at a call that writes nothing.* tools=none"):
        runs.compose(*log(rows[5]), *LOG).load_examples()


@pytest.mark.parametrize(
    ("ending", "user_turns", "replies"),
    [
        ([user("And refund it.")], 0, [CANCEL, "Done."]),
        ([user("And refund it."), calls("look", "open", order=5)], 0, [CANCEL, "Done."]),
        ([user("And refund it."), says("I will", finish_reason="length")], 0, [CANCEL, "Done."]),
        ([user("And refund it."), calls("refund", None, order=5)], 1, [CANCEL, "Done.", REFUND]),
    ],
)
def test_a_last_turn_without_a_reply_is_played_only_if_it_shows_a_write(log, ending, user_turns, replies):
    run = runs.compose(*log(logged(1, user("Cancel 5."), calls("cancel", order=5), says(), *ending)), DESK)
    (example,) = run.load_examples().examples
    assert len(example.user_turns) == len(example.demonstration) // 2 - 1 == user_turns
    assert verdict(run, replies) == (None, False)


def test_the_records_of_one_conversation_become_one_episode(log):
    records = []
    for row in (cancelling(5), asking(6)):
        messages = row["messages"]
        for place in range(1, len(messages), 2):
            system = {"role": "system", "content": f"It is 10:0{place}."}
            request = {"messages": [system, *messages[:place]], "tools": TOOLS}
            records.append({"request": request, "response": {"choices": [{"message": messages[place]}]}})
    found = runs.compose(*log(*reversed(records)), DESK).load_examples()
    whole = runs.compose(*log(asking(6), cancelling(5)), DESK).load_examples()
    assert found.dropped_by_reason() == {SUPERSEDED: 4}
    for merged, example in zip(found.examples, whole.examples, strict=True):
        assert (merged.answer, merged.demonstration) == (example.answer, example.demonstration)


def test_conversations_are_told_apart_by_what_follows_a_greeting(log):
    rows = [logged(n, user("Hi"), says("Hello."), cancelling(n)["messages"], channel="web") for n in range(4)]
    rows.append(rows[0] | {"id": "again", "channel": "phone"})
    names = families(runs.compose(*log(*rows), DESK).load_examples().examples)
    assert len(set(names)) == 4
    assert names[0] == names[4]


def test_a_row_of_one_request_and_its_calls_is_a_conversation(log):
    row = {"query": "Cancel 5.", "tools": TOOLS, "answers": [{"name": "cancel", "arguments": {"order": 5}}]}
    assert verdict(runs.compose(*log(row), DESK), [LOOK, CANCEL, "Done."]) == (None, False)


def test_a_live_result_that_is_not_the_logged_one_is_noted(log):
    stale = logged("stale", user("Where is 6?"), calls("look", "shipped", order=6), says())
    notes = runs.compose(*log(cancelling(5), stale), DESK).load_examples().notes
    assert "in 1 conversations a live result is not the logged one. In stale, look gives: open." in notes


def test_a_stored_split_reads_back_as_the_same_conversations(log):
    examples = runs.compose(*log(cancelling(5), asking(6)), DESK).load_examples().examples
    stored = log(*(example_json(example) | {"prompt": "Rendered."} for example in examples))
    for tools in ([DESK], []):
        again = runs.compose(*stored, *tools).load_examples().examples
        assert [replace(row, columns={}) for row in again] == [replace(row, columns={}) for row in examples]


def test_pseudonyms_agree_between_the_script_and_the_calls(log):
    noting = user("I am ada@mail.org."), calls("ticket", order=5, summary="ada@mail.org"), says()
    run = runs.compose(*log(logged(1, user("Hi"), says("Who?"), *noting)), *LOG, "dataset.pseudonymize=true")
    (example,) = run.load_examples().examples
    assert "ada@mail.org" not in repr(example)
    address = example.user_turns[0]["content"].removeprefix("I am ").removesuffix(".")
    assert verdict(run, ["Who?", call("ticket", order=5, summary=address), "Done."]) == (None, False)


def test_a_log_without_tools_gets_the_live_ones(log):
    run = runs.compose(*log({"messages": cancelling(5)["messages"]}), DESK)
    assert verdict(run, ["Sure?", CANCEL, "Done."]) == (None, False)


def test_the_log_answers_a_lookup_as_things_stand(log):
    steps = calls("look", "open", order=5), calls("cancel", order=5), calls("look", "cancelled", order=5)
    run = runs.compose(*log(logged(1, user("Go."), calls("look", "Error: no 4", order=4), *steps, says())), *LOG)
    replies = [LOOK, LOOK, call("look", order=4), call("look", order=9), CANCEL, LOOK, "Done."]
    episode = play(run, replies, run.load_examples().examples[0])
    assert said(episode) == ["open", "open", "Error: no 4", NO_RESULT, "done", "cancelled"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["tools=log"], "which of these tools change something: look, cancel"),
        (FUNCTIONS, "which of these tools change something: look, cancel"),
        (["tools=log", "tools.writes=[cancle]"], "there is no tool cancle.*cancel"),
        (["reward=conversation"], "needs tools"),
        (["tools.use.desk._target_=toy_desk.SharedDesk"], "still there in another"),
    ],
)
def test_what_cannot_be_known_is_refused(log, settings, message):
    with pytest.raises(InputError, match=message):
        runs.compose(*log(cancelling(5)), *settings).load_examples()


def test_limits_follow_from_the_log_unless_they_are_given(log):
    long = logged(1, user("Go."), *[calls("look", "x" * 4000, order=5)] * 12, calls("cancel", order=5), says())
    run = runs.compose(*log(long, asking(1)), *LOG)
    examples = run.load_examples().examples
    fitted = fit_limits(run, examples)
    assert (fitted.tools.max_turns, fitted.tools.max_output_chars) == (16, 5000)
    assert not list(check_limits(fitted, examples))
    given = fit_limits(runs.compose(*log(long, asking(1)), *LOG, "tools.max_turns=10"), examples)
    (finding,) = check_limits(given, examples)
    assert finding.text.startswith("1 of 2 logged conversations go beyond tools.max_turns=10")


@pytest.mark.slow
@pytest.mark.parametrize("state", ["state", "null"])
def test_score_judges_a_log_against_an_mcp_server(log, cli, tmp_path, state):
    def row(name, *steps):
        orders = {"5": {"customer": "Ada", "city": "Cork", "quantity": 1, "item": "lamp", "cancelled": False}}
        return {"id": name, "messages": logged(name, user(name), *steps, says())["messages"], "orders": orders}

    rows = row("cancel", calls("cancel", order=5)), row("find", calls("find", "order 5", customer="Ada"))
    finding = call("find", customer="Ada")
    scripts = [("cancel", [finding, CANCEL, "Done."]), ("find", [finding, "It is 5."]), ("find", [CANCEL, "Done."])]
    completions = runs.write_jsonl(tmp_path / "c.jsonl", [{"id": name, "completion": r} for name, r in scripts])
    server = {"command": f"[{sys.executable},-m,grpo_recipes.tools.orders_server]", "allow": "[find,cancel]"}
    server |= {"shared_session": "true", "reset_tool": "reset", "state_tool": state}
    settings = [f"tools.use.mcp.{key}={value}" for key, value in server.items()]
    output = cli("score", *log(*rows), "tools=mcp", *settings, f"completions={completions}")
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    verdicts = [(line["correct"], line.get("harmful")) for line in lines]
    assert verdicts == [(True, False), (True, False), (False, True)], output
    assert "2 of 3 conversations succeed (66.7%): 1 of 1 that write, and 1 of 2 that write nothing." in output
    assert "A harmful write was made in 1 of 3 conversations" in output
