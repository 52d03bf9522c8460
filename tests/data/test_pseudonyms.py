"""Personal data in the rows: it is counted, and `dataset.pseudonymize` replaces it."""

import json
import re

import pytest

from grpo_recipes import Dropped, Example, compose
from grpo_recipes.core.example import example_json
from grpo_recipes.data.personal import describe_counts, in_examples
from grpo_recipes.data.pseudonyms import _Pseudonyms, pseudonymized
from grpo_recipes.launch.checks.personal import check_live_personal_data
from grpo_recipes.system.personal import find_personal
from tests.support import conversations, runs
from tests.support.episodes import call as calling
from tests.support.episodes import play
from tests.support.logs import result, says, user
from tests.support.runs import write_jsonl

EMAIL, CARD = "ana.ruiz@mail.test", "4111 1111 1111 1111"
ORIGINALS = re.compile(r"ana\.ruiz|555\D?0132|4111\D?1111\D?1111", re.IGNORECASE)
TOOLS = [{"name": "update", "parameters": {"type": "object", "properties": {}}}]
ON = "dataset.pseudonymize=true"


def conversation(email=EMAIL, order=70001234):
    arguments = {"email": email, "to": 14155550132, "card": CARD.replace(" ", ""), "order": order}
    messages = [
        user(f"I am {email.title()}. On 2026-01-05, order {order}: use (415) 555-0132 and {CARD}."),
        {"role": "assistant", "tool_calls": [{"name": "update", "arguments": arguments}]},
        result(json.dumps({email: {"contact": "+1 415 555 0132"}, "other": "bo@mail.test"})),
        says(f"Done. I wrote to {email}."),
    ]
    return {"messages": messages, "tools": TOOLS}


@pytest.fixture
def load(tmp_path):
    def read(rows, *overrides):
        path = write_jsonl(tmp_path / "log.jsonl", rows)
        return compose("dataset=file", f"dataset.path={path}", *overrides).load_examples()

    return read


def replaced(*items):
    return list(pseudonymized(items))[:-1]


def test_each_value_counts_once_however_it_is_spelled(load):
    counts = describe_counts(in_examples(load([conversation()]).examples))
    assert counts == "2 e-mail addresses, 1 phone number, 1 card number"


def test_a_gold_call_still_follows_from_its_request(load):
    found = load([conversation()], ON)
    call, reply = found.examples
    assert not ORIGINALS.search(repr(found))
    request, arguments = call.messages[0]["content"], call.answer[0]["arguments"]
    email, phone, card = find_personal(request)
    assert (email.value, int(f"1{phone.value}"), card.value) == (arguments["email"], arguments["to"], arguments["card"])
    assert re.fullmatch(
        r"I am \S+\. On 2026-01-05, order 70001234: use \(415\) \d{3}-\d{4} and [\d ]{15}1111\.", request
    )
    assert reply.messages[0] is call.messages[0]
    assert reply.messages[1]["tool_calls"][0]["function"] == call.answer[0]
    looked_up = json.loads(reply.messages[2]["content"])
    assert looked_up[email.value]["contact"].replace(" ", "") == f"+1{phone.value}"
    assert looked_up["other"] not in ("bo@mail.test", email.value)
    assert reply.demonstration == [says(f"Done. I wrote to {email.value}.")]
    assert "dataset.pseudonymize replaced 2 e-mail addresses, 1 phone number, 1 card number" in found.notes


def test_a_conversation_reads_the_same_in_another_log(load):
    alone = load([conversation()], ON).examples
    among = load([conversation("cy@mail.test", 5), conversation()], ON).examples[2:]
    assert [(row.messages, row.answer) for row in among] == [(row.messages, row.answer) for row in alone]


def test_people_who_write_the_same_words_stay_apart():
    rows = [Example(str(n), [user(f"I am p{n}@mail.test.")]) for n in range(1500)]
    assert len({row.messages[0]["content"] for row in replaced(*rows)}) == 1500


def test_trying_every_number_does_not_tell_which_one_a_pseudonym_stands_for():
    """Each is replaced as if it were alone in its log."""
    pseudonyms = _Pseudonyms(set())
    seen = set()
    for number in range(5000):
        pseudonyms._taken.clear()
        seen.add(pseudonyms.outside(f"phone: 555{number:04}"))
    assert 900 < len(seen) <= 1024


def test_digits_are_replaced_also_before_the_turn_that_shows_what_they_are():
    first = Example(
        "a#0",
        [user("It is 4155550132 7, on order 995550132.")],
        answer=[{"name": "f", "arguments": {"x": 4155550132.0}}],
    )
    second = Example("a#1", [*first.messages, result('{"mobile": "4155550132"}')])
    first, second = replaced(first, second)
    number = json.loads(second.messages[1]["content"])["mobile"]
    assert number != "4155550132"
    assert first.messages[0]["content"] == f"It is {number} 7, on order 995550132."
    assert first.answer[0]["arguments"] == {"x": float(number)}


def test_every_part_of_an_episode_is_replaced_alike():
    episode = Example(
        EMAIL,
        [user("Hello.")],
        [{"name": "f", "parameters": {"properties": {"to": {"enum": [EMAIL]}}}}],
        answer={"state": {EMAIL: 1}},
        demonstration=[says(EMAIL)],
        columns={"customers": [{"email": EMAIL}], "link": f"https://shop.test/?u={EMAIL.replace('@', '%40')}"},
        user_turns=[{"content": EMAIL}],
    )
    episode, dropped = replaced(episode, Dropped(EMAIL, "malformed row", f"line 2: has {CARD!r}"))
    assert not ORIGINALS.search(repr([episode, dropped]))
    assert dropped.id == episode.id
    email = episode.user_turns[0]["content"]
    assert json.dumps(example_json(episode)).count(email) == 5
    assert episode.columns["link"].endswith(email.replace("@", "%40"))


def test_a_query_about_a_person_in_an_unchanged_database_is_left_out():
    queries = [f"SELECT 1 FROM t WHERE e = '{EMAIL}'", "SELECT 1"]
    rows = [Example("0", [user("?")], answer={"sql": query, "file": "a.sqlite"}) for query in queries]
    assert list(map(type, replaced(*rows))) == [Dropped, Example]


def test_a_mix_and_a_test_set_are_replaced_too(tmp_path):
    path = write_jsonl(tmp_path / "log.jsonl", [conversation()])
    sources = ["dataset.parts.a=file", f"dataset.parts.a.path={path}", "eval.dataset=file", f"eval.dataset.path={path}"]
    run = compose("dataset=mix", *sources, ON)
    for found in (run.load_examples(), run.load_test_examples()):
        assert len(found.examples) == 2
        assert not ORIGINALS.search(repr(found))


def logged_ticket(tmp_path, *overrides, **columns):
    turns = [
        [user(f"Note on order 5: write to {EMAIL}.")],
        conversations.calls("ticket", EMAIL, order=5, summary=EMAIL),
    ]
    path = write_jsonl(tmp_path / "log.jsonl", [conversations.logged("a", *turns, [says("Done.")], **columns)])
    run = runs.compose("dataset=file", f"dataset.path={path}", ON, *overrides)
    return run, run.load_examples().examples


@pytest.mark.parametrize(
    "tools", [["tools=log", "tools.writes=[ticket]"], ["tools.use.desk._target_=toy_desk.CustomerDesk"]]
)
def test_an_agent_that_copies_the_pseudonym_succeeds_in_a_whole_conversation(tmp_path, tools):
    run, (example,) = logged_ticket(tmp_path, *tools, customer=EMAIL)
    assert not ORIGINALS.search(repr(example))
    assert list(check_live_personal_data(run, [example])) == []
    (shown,) = find_personal(example.messages[-1]["content"])
    for email, is_right in ((shown.value, True), (EMAIL, False)):
        episode = play(run, [calling("ticket", order=5, summary=email), "Done."], example)
        assert run.build_scorer().score(episode, example).verdict.correct == is_right


def test_live_tools_that_hold_the_originals_are_refused(tmp_path):
    (finding,) = check_live_personal_data(*logged_ticket(tmp_path, "tools.use.desk._target_=toy_desk.CustomerDesk"))
    assert finding.refuses
    assert "the live tools give 1 e-mail address of their own" in finding.text


@pytest.mark.slow
def test_check_counts_them_and_a_run_folder_holds_no_original(cli, tiny_model, tmp_path):
    path = write_jsonl(tmp_path / "log.jsonl", [conversation(order=order) for order in range(10)])
    settings = [f"model.id={tiny_model}", "dataset=file", f"dataset.path={path}", "prompt.max_tokens=4000"]
    settings += ["batch.prompts_per_step=2", "eval.size=2", "trainer.max_completion_length=400", "wandb.mode=disabled"]
    printed = cli("check", *settings)
    assert re.search(r"Personal +2 e-mail addresses, 1 phone number, 1 card number.*pseudonymize", printed)
    cli("eval", *settings, ON, f"output_dir={tmp_path / 'run'}")
    files = [file for file in (tmp_path / "run").rglob("*") if file.is_file()]
    assert any(b"I am " in file.read_bytes() for file in files)
    assert [file for file in files if ORIGINALS.search(file.read_text(errors="replace"))] == []
