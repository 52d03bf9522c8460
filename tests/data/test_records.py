"""Logs with a record for each call to the model: a conversation's rating, and the account of whole conversations."""

import random

import pytest

from grpo_recipes import InputError, compose
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.conversations import SUPERSEDED
from grpo_recipes.data.transcripts import UNKNOWN_EFFECT
from grpo_recipes.data.turns import UNFINISHED
from tests.support.logs import calls, chat, result, says, user
from tests.support.runs import write_jsonl

LIVE = ("tools=log", "tools.writes=[cancel_order]")
OR_UNRATED = "rating > 2 || rating == null"
GREETING = [user("Hi"), says("Hello.")]


@pytest.fixture
def load(tmp_path):
    def read(rows, **options):
        path = write_jsonl(tmp_path / "log.jsonl", rows)
        return collect(file.load(str(path), **options), "grpo_recipes.data.file.load")

    return read


@pytest.fixture
def load_whole(tmp_path):
    def read(rows, *overrides):
        path = write_jsonl(tmp_path / "log.jsonl", rows)
        return compose("dataset=file", f"dataset.path={path}", *LIVE, *overrides).load_examples()

    return read


def cancelling(order):
    return [user(f"Cancel {order}."), calls(order), result("ok"), says("Done."), user("Thanks."), says("Bye.")]


def pair(messages):
    return {"request": chat(*messages[:-1]), "response": {"choices": [{"message": messages[-1]}]}}


def snapshot(messages):
    return chat(*messages)


def in_a_session(messages):
    """The client sends only the user's last request, and what followed it."""
    start = max(place for place, message in enumerate(messages) if message["role"] == "user")
    return pair(messages[start:]) | {"metadata": {"sessionId": messages[0]["content"]}}


def records(messages, shape=pair, at=-1, **columns):
    rows = [shape(messages[: end + 1]) for end, message in enumerate(messages) if message["role"] == "assistant"]
    rows[at] |= columns
    return rows


def orders(found):
    return sorted(call["arguments"]["order"] for example in found.examples for call in example.answer)


def shuffled(rows, seed):
    return random.Random(seed).sample(rows, len(rows))


@pytest.mark.parametrize(("where", "kept"), [(OR_UNRATED, [5, 7]), ("rating > 2", [5])])
@pytest.mark.parametrize("shape", [pair, snapshot, in_a_session])
@pytest.mark.parametrize("at", [0, 1, 2])
def test_a_rating_covers_its_conversations_records(load, where, kept, shape, at):
    rated = {5: {"rating": 5}, 6: {"rating": 1}, 7: {}}
    logs = {order: records(cancelling(order), shape, at, **columns) for order, columns in rated.items()}
    rows = shuffled([row for log in logs.values() for row in log], at)
    found = load(rows, where=where)
    assert orders(found) == kept
    alone = load([row for row in rows if any(row is other for order in kept for other in logs[order])])
    assert [example.messages for example in found.examples] == [example.messages for example in alone.examples]
    assert "for dataset.where, 4 rows take a value that they lack from their conversation" in found.notes


def test_a_bad_conversation_is_not_played_in_a_shortened_form(load_whole):
    rows = records(cancelling(5), rating=5) + records(cancelling(6), rating=1)
    (episode,) = load_whole(shuffled(rows, 0), f"dataset.where={OR_UNRATED}").examples
    assert episode.messages == [user("Cancel 5.")]
    assert episode.user_turns == [{"content": "Thanks."}]


@pytest.mark.parametrize(
    ("where", "bad"),
    [
        ("info.csat > 2 || info.csat == null", {"info": {"csat": 1}}),
        ("contains(scores[].value, 0) == false", {"scores": [{"value": 0}]}),
        ("(escalated || false) == false", {"escalated": True}),
        ("geprueft != 'nein'", {"geprueft": "nein"}),
    ],
)
def test_any_value_that_a_record_lacks_is_taken(load, where, bad):
    rows = [{"info": {"env": "prod"}, "scores": []} | row for row in records(cancelling(6), **bad)]
    assert orders(load(rows + records(cancelling(5)), where=where)) == [5]


def test_a_record_keeps_its_own_values_and_an_error_is_not_lent(load):
    rows = records(cancelling(5), rating=5, model="small") + records(cancelling(6), rating=1)
    rows[3]["rating"] = 4
    rows = [{"model": "large"} | row for row in rows]
    found = load(rows, where="rating > 2 && model == 'large'")
    assert [example.id for example in found.examples] == ["0#0", "1#0", "3#0"]
    rows = [row | {"session_id": "a"} for row in records(cancelling(5), error="429")]
    assert orders(load(rows, where="error == null")) == [5]


@pytest.mark.parametrize(("where", "kept"), [(OR_UNRATED, [5, 7]), ("rating > 2", [5])])
def test_a_shared_greeting_does_not_join_conversations(load, where, kept):
    rows = records(GREETING, rating=1) + records(GREETING + cancelling(7))
    rows += records(GREETING + cancelling(5), rating=5) + records(GREETING + cancelling(6), rating=1)
    assert orders(load(rows, where=where)) == kept


def test_a_reply_that_was_asked_for_again_belongs_to_its_conversation(load_whole):
    cut = pair([*cancelling(6)[:3], says("Do") | {"finish_reason": "length"}])
    rows = [cut, *records(cancelling(6), rating=1), *records(cancelling(5))]
    assert [row.messages for row in load_whole(rows, f"dataset.where={OR_UNRATED}").examples] == [[user("Cancel 5.")]]


def test_a_failed_request_lends_its_sessions_rating_and_an_applications_id_is_no_session(load):
    failed = {"request": chat(user("Well?")), "response": None, "rating": 1}
    rows = [row | {"session_id": "a"} for row in [*records(cancelling(6)), failed]]
    assert orders(load(rows + records(cancelling(5)), where=OR_UNRATED)) == [5]
    rows = [row | {"session_id": "shop"} for order in range(10, 20) for row in records(cancelling(order))]
    rows[2]["rating"] = 1
    assert orders(load(rows, where=OR_UNRATED)) == list(range(11, 20))


def test_a_rating_is_noticed_on_a_record_whose_turn_is_left_out(load):
    with pytest.raises(InputError, match="rating marks an outcome"):
        load(records(cancelling(5), rating=5) + records(cancelling(6), rating=1), no_call_turns=False)


def test_snapshots_repeat_each_other_though_the_client_changed_a_message(load):
    first = chat(user("Cancel 5."), calls(5) | {"content": "One moment.", "refusal": None})
    assert orders(load([first, chat(*cancelling(5))])) == [5]


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_that_a_column_marks_as_cut_is_not_learned_from_a_later_record(load, load_whole, order):
    rows = [row | {"finish_reason": "user_left"} for row in records(cancelling(5), snapshot)]
    rows[1]["finish_reason"] = "length"
    found = load(rows[::order])
    assert [example.demonstration for example in found.examples if not example.answer] == [[says("Bye.")]]
    assert UNFINISHED in found.dropped_by_reason()
    assert "1 kept as calls, 1 kept as replies" in found.notes[0]
    (episode,) = load_whole(rows[::order]).examples
    assert says("Done.") | {"weight": 0} in episode.demonstration


def test_whole_conversations_of_one_session_stay_on_one_side(load_whole):
    rows = [chat(*cancelling(order), session_id=order // 2) for order in range(2, 6)]
    placements = load_whole(rows).placements
    assert [placements[name].conversation for name in "0123"] == ["session 1"] * 2 + ["session 2"] * 2


def test_whole_conversations_account_for_their_turns_and_name_arguments_that_are_not_shown(load_whole):
    repaired = [
        says("Hello."),
        user("Cancel 8."),
        calls(80),
        result("Error: no"),
        calls(8),
        result("ok"),
        says("Done."),
    ]
    invented = [user("Cancel my order."), calls(418), result("418 is cancelled"), says("Done.")]
    broken = {"role": "assistant", "tool_calls": [{"name": "cancel_order", "arguments": "{oops"}]}
    unknown = [*cancelling(9)[:5], broken, result("ok"), says("Bye.")]
    found = load_whole([*records(cancelling(5)), chat(*repaired), chat(*invented), *records(unknown)])
    assert found.dropped_by_reason() == {SUPERSEDED: 5, UNKNOWN_EFFECT: 1}
    account, context, ungrounded = found.notes[-3:]
    assert account == (
        "13 assistant turns in 4 conversations: 3 kept as calls, 4 kept as replies, 5 dropped, "
        "1 marked as context, or before the first request"
    )
    assert context.startswith("1 of the dropped turns failed")
    assert "appears nowhere in the prompt: cancel_order.order in 1, such as 418 in 4." in ungrounded
