"""Which turns of a log are gold, and that all of them are accounted for."""

import json

import pytest

from grpo_recipes import InputError
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.tool_errors import is_error
from grpo_recipes.data.turns import FAILED, good_calls, read_conversation
from grpo_recipes.store import migrate
from tests.support.logs import TOOLS, calls, chat, result, says, user
from tests.support.runs import write_jsonl

REPAIRED = [user("Cancel 568."), calls(5680), result("Error: no such order"), calls(568), result("ok"), says("Done.")]


@pytest.fixture
def load(tmp_path):
    def read(*rows, **options):
        path = write_jsonl(tmp_path / "log.jsonl", rows)
        return collect(file.load(str(path), **options), "grpo_recipes.data.file.load", 0.1)

    return read


def orders(found):
    return [[call["arguments"]["order"] for call in example.answer] for example in found.examples]


@pytest.mark.parametrize(
    "text",
    [
        "Error: payment amount does not add up",
        "ERROR - timeout",
        "error",
        "Error executing tool cancel_order: no such order",
        "Error fetching the order: timeout",
        "Error 404: not here",
        "Error code: 400 - bad request",
        "MCP error -32602: Invalid params",
        "ValueError: order must be positive",
        "KeyError('order')",
        "Traceback (most recent call last):\n  File ...",
        "An error occurred while running the tool. Please try again.",
        "1 validation error for cancel_order\norder",
        "Failed to cancel the order.",
        "Tool execution failed: timeout",
        "<tool_use_error>No such order</tool_use_error>",
        "404 Not Found",
        '"Error: quoted"',
        '{"error": "order 5680 not found", "order": 5680}',
        "{'error': 'as Python writes it'}",
        '{"error": {"code": 404}}',
        '{"error": 404}',
        '{"error": true, "message": "No."}',
        '{"errors": [{"message": "No."}], "data": null}',
        '{"success": false, "order": 7}',
        '{"status": "error", "message": "No."}',
        '{"status": "error", "order": 7}',
        '{"statusCode": 500, "body": "No."}',
        '{"errorMessage": "No.", "errorType": "KeyError"}',
        '{"isError": true, "content": []}',
        '{"result": "Error: no such order"}',
        '{"name": "cancel_order", "content": {"error": "No."}}',
        '[{"type": "text", "text": "Error: no such order"}]',
    ],
)
def test_a_result_that_reports_a_failure_is_an_error(text):
    assert is_error(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "404",
        "No errors found.",
        "No error: all is well",
        "Errors: 0",
        "Error: none",
        "Standard error: 0.25",
        "Error rate is 2% this week.",
        "Error handling in Python: a guide",
        "Error E42 means that the filter is blocked.",
        "The customer wrote: Error: I cannot log in",
        "Failed payments: 3",
        '{"error": null, "order": 7}',
        '{"error": "", "order": 7}',
        '{"error": false}',
        '{"error": {"code": 0, "message": ""}, "order": 7}',
        '{"errors": []}',
        '{"estimate": 3.1, "error": 0.02}',
        '{"service": "api", "errors": 12}',
        '{"payment": 7, "status": "failed"}',
        '{"ticket": 7, "title": "Error: cannot log in"}',
        '{"ticket": 7, "text": "Error: cannot log in"}',
        '{"ok": true, "job": {"error": "disk full"}}',
        '[{"job": 7, "error": "disk full"}]',
        '{"code": 200, "message": "ok"}',
        '{"result": 450}',
        '{"code": "404"}',
    ],
)
def test_a_result_that_only_mentions_one_is_none(text):
    assert not is_error(text)


def test_replies_are_learned_and_a_failed_call_is_context_for_its_repair(load):
    found = load(chat(*REPAIRED))
    assert orders(found) == [[568], []]
    assert found.examples[0].messages[1]["tool_calls"][0]["function"]["arguments"] == {"order": 5680}
    assert found.examples[1].demonstration == [says("Done.")]
    assert [example.id for example in found.examples] == ["0#1", "0#2"]
    assert found.dropped_by_reason() == {FAILED: 1}


def test_a_call_that_breaks_its_schema_is_context_and_makes_no_row_bad(load):
    found = load(chat(user("Cancel 568."), calls("it"), result("Which?"), calls(568)))
    assert orders(found) == [[568]]
    assert any("has 'it' for `order`" in note for note in found.notes)


def test_tools_that_fit_few_of_the_calls_are_refused_rather_than_only_replies_learned(load):
    other = [TOOLS[0] | {"name": "cancel"}]
    with pytest.raises(InputError, match=r"(?s)dataset\.tools.*'cancel_order' is not in `tools`"):
        load(chat(user("Cancel 568."), calls(568), result("ok"), says("Done.")) | {"tools": other})


@pytest.mark.parametrize(
    "results",
    [
        [result("ok"), result("Error: no")],
        [result("Error: no", "c2"), result("ok", "c1")],
        [result("no", "c2") | {"is_error": True}],
        [user('<tool_response>{"ok": true}</tool_response>\n<tool_response>{"error": "no"}</tool_response>')],
    ],
)
def test_of_parallel_calls_of_which_one_failed_the_turn_is_context_and_the_other_call_counts(load, results):
    row = chat(user("Cancel 1 and 3."), calls(1, 2), *results, calls(3))
    assert orders(load(row)) == [[3]]
    turn = read_conversation(row).turns[1]
    assert turn["is_context"]
    assert [call["arguments"] for call in good_calls(turn)] == [{"order": 1}]


def test_a_reply_that_was_cut_or_is_empty_is_not_gold(load):
    cut = says("Your order is") | {"finish_reason": "length"}
    found = load(chat(user("Hello."), cut, user("What?"), says(""), user("Cancel 5."), calls(5)))
    assert orders(found) == [[5]]
    assert len(found.dropped) == 2


@pytest.mark.parametrize(
    "mark", [{"error": "no such order"}, {"error": True}, {"status": "failed"}, {"is_error": "true"}]
)
def test_an_applications_own_mark_of_a_failure_counts_on_a_result_and_on_a_reply(load, mark):
    fine = {"error": None, "status": "done"}
    failed = [calls(50), result("") | mark, says("Something went wrong.") | mark, user("Again.")]
    found = load(chat(user("Cancel 5."), *failed, calls(5), result("") | fine, says("Done.") | fine))
    assert orders(found) == [[5], []]


@pytest.mark.parametrize("order", [1, -1])
def test_in_a_log_of_requests_the_error_in_the_next_row_counts(tmp_path, cli, load, order):
    rows = [
        {
            "request": chat({"role": "system", "content": f"It is 9:0{end}."}, *REPAIRED[:end]),
            "response": {"choices": [{"message": REPAIRED[end]}]},
        }
        for end in (1, 3, 5)
    ]
    found = load(*rows[::order])
    assert orders(found) == [[568], []][::order]
    assert found.dropped_by_reason() == {FAILED: 1}
    printed = cli("data", "dataset=file", f"dataset.path={tmp_path / 'log.jsonl'}")
    records = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert "kept 2\ndropped 1\n" in printed
    assert [record["id"] for record in records] == [example.id for example in found.examples]


def test_a_call_that_succeeded_stays_gold_though_it_failed_in_another_conversation(load):
    start = [user("Cancel 5."), calls(5)]
    assert orders(load(chat(*start, result("ok")), chat(*start, result("Error: timeout")))) == [[5]]


@pytest.mark.parametrize(("no_call_turns", "replies", "dropped"), [(True, 9, 11), (False, 0, 20)])
def test_every_turn_is_accounted_for(load, no_call_turns, replies, dropped):
    broken = {"role": "assistant", "tool_calls": [{"name": "cancel_order", "arguments": "{oops"}]}
    unreadable = chat(user("Cancel 5."), broken, result("?"), calls(5))
    greeted = chat(says("Hello."), *REPAIRED)
    found = load(*[greeted] * 9, unreadable, no_call_turns=no_call_turns)
    assert (len(found.examples), len(found.dropped)) == (9 + replies, dropped)
    assert found.notes[0] == (
        f"38 assistant turns in 10 conversations: 9 kept as calls, {replies} kept as replies, {dropped} dropped, "
        "9 marked as context, or before the first request"
    )


def test_a_gold_argument_that_the_prompt_does_not_show_is_named(load):
    shown = [
        chat(user("Cancel #1,204."), calls(1204)),
        chat(user("Cancel my last one."), calls(0), result('{"last": 77}'), calls(77)),
    ]
    assert not any("nowhere" in note for note in load(*shown).notes)
    (note,) = [note for note in load(*shown, chat(user("Cancel 4180."), calls(418))).notes if "nowhere" in note]
    assert "cancel_order.order in 1, such as 418 in 2#0" in note


def test_a_stored_run_whose_own_config_lacks_the_setting_still_leaves_replies_out():
    stored = {"dataset": {"_target_": "grpo_recipes.data.file.load"}}
    assert migrate.settings(stored)["dataset"]["no_call_turns"] is False
