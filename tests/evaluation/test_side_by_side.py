"""One `eval` of a small model and a paid one, on two servers."""

import json
import re
import shutil
import time

import pytest

from grpo_recipes.config.schema import ModelPrice
from grpo_recipes.evaluation.usage import Spent, counted_replies, usage_of
from grpo_recipes.store.folder import RunFolder
from tests.evaluation.test_endpoint import KEY, TOOL, calls, number, right
from tests.support import runs
from tests.support.chat_server import serving

PAID = ("eval.baseline_price.input=2", "eval.baseline_price.output=8")


def billed(answer, **usage):
    def reply(request):
        choice = {"finish_reason": "stop", "message": {"role": "assistant", **answer(request)}}
        return lambda handler: handler.send(200, {"choices": [choice], "usage": usage})

    return reply


@pytest.fixture
def servers(monkeypatch):
    """Both call their model `small`."""
    monkeypatch.setenv("PAID_KEY", KEY)
    with serving(right) as small, serving(right) as paid:
        yield small, paid


@pytest.fixture
def evaluate(servers, cli, tmp_path):
    def conversation(first):
        messages = []
        for n in (first, first + 1):
            made = calls("f", json.dumps({"n": n}))
            messages += [{"role": "user", "content": f"Take {n}"}, {"role": "assistant", **made}]
            messages.append({"role": "tool", "tool_call_id": "c0", "content": "Taken."})
        return {"messages": messages, "tools": [TOOL]}

    log = runs.write_jsonl(tmp_path / "log.jsonl", [conversation(n) for n in range(0, 16, 2)])
    small, paid = servers
    both = [small.setting, f"eval.baseline_endpoint={paid.url}", "eval.baseline_key_variable=PAID_KEY"]

    def run(*overrides, status=0):
        data = "dataset=file", f"dataset.path={log}", "eval.size=16"
        printed = cli("eval", *both, *data, f"output_dir={tmp_path}/out", *overrides, status=status)
        return printed, RunFolder(tmp_path / "out")

    return run


def test_two_servers_get_the_same_rows_and_each_only_its_own_key_and_fields(servers, evaluate):
    small, paid = servers

    def slowly(request):
        time.sleep(0.05)
        return right(request)

    small.answer = lambda request: right(request) if number(request) else {"content": "No."}
    # The reasoning is only in the total.
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1100}
    paid.answer = billed(slowly, **usage, prompt_tokens_details={"cached_tokens": 600})
    prices = *PAID, "eval.baseline_price.cached_input=0.5", "eval.price.per_hour=1"
    printed, folder = evaluate(*prices, "eval.request.seed=1", "eval.baseline_request.reasoning_effort=low")

    asked = [sorted(json.dumps(request["messages"]) for request in server.requests) for server in servers]
    assert (asked[0], len(asked[0])) == (asked[1], 16)
    assert (small.keys, paid.keys) == ({None}, {f"Bearer {KEY}"})
    assert [{"seed", "reasoning_effort"} & set(each.requests[0]) for each in servers] == [
        {"seed"},
        {"reasoning_effort"},
    ]
    served = folder.read_evaluation()["served"]
    theirs = served["baseline_usage"]
    assert (theirs["conversations"], theirs["replies"], theirs["output_tokens"]) == (8, 2, 200)
    assert theirs["dollars_per_1000"] == pytest.approx(1000 * 2 * (400 * 2 + 600 * 0.5 + 100 * 8) / 1e6)
    assert theirs["reply_seconds_p95"] >= theirs["reply_seconds_p50"] >= 0.05
    assert served["usage"]["dollars_per_1000"] > 0
    assert re.search(r"Accuracy +93\.8% \(.*\) +100\.0%", printed)
    assert re.search(r"Input tokens in a conversation +20 +2,000", printed)
    assert re.search(r"Cost of 1,000 conversations +\$[\d.]+ +\$3\.80", printed)
    assert "$3.80" in folder.report.read_text()
    assert not any(KEY.encode() in text for text in runs.file_contents(folder.path).values())


def test_a_server_that_counts_no_tokens_is_not_free(servers, evaluate):
    servers[1].answer = billed(right)
    printed, folder = evaluate(*PAID, "eval.price.input=0", "eval.price.output=0")
    assert "dollars_per_1000" not in folder.read_evaluation()["served"]["baseline_usage"]
    assert re.search(r"Cost of 1,000 conversations +\$0\.00 +unknown", printed)
    assert "eval.baseline_price gives no cost" in printed


def test_a_small_model_that_is_worse_than_the_paid_one_misses_the_gate(servers, evaluate):
    servers[0].answer = lambda request: {"content": "No."}
    assert "Gate: missed" in evaluate("eval.no_worse=true", status=4)[0]


def test_the_paid_servers_refusal_names_its_own_setting(servers, evaluate):
    servers[1].answer = lambda request: 401
    assert "set eval.baseline_key_variable" in evaluate("eval.baseline_key_variable=null", status=2)[0]


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["eval.price.input=2"], "needs both eval.price.input and eval.price.output"),
        ([*PAID, "eval.baseline_price.per_hour=1"], "Keep one of the two kinds"),
        (["eval.price.input=-1"], "eval.price.input"),
        (["eval.baseline_endpoint=null"], "are for eval.baseline_endpoint"),
        (["eval.endpoint=null"], "Serve your model too"),
        ([f"eval.baseline_request.api_key={KEY}"], "eval.baseline_key_variable=NAME"),
    ],
)
def test_bad_settings_are_refused_before_any_request(servers, evaluate, overrides, said):
    assert said in evaluate(*overrides, status=2)[0]
    assert not any(server.requests for server in servers)


def test_an_episode_costs_all_its_replies_also_after_a_failed_attempt(servers, cli, tmp_path):
    small, paid = servers

    def calculates(request):
        last = request["messages"][-1]
        if last["role"] == "user":
            return calls("calculator", json.dumps({"expression": last["content"]}))
        return {"content": last["content"]}

    small.answer = calculates
    paid.answer = lambda request: calculates(request) if len(paid.requests) <= 5 else 500
    rows = [{"question": f"{n} * 7", "answer": str(n * 7)} for n in range(4)]
    command = ["eval", small.setting, f"eval.baseline_endpoint={paid.url}", *PAID, f"output_dir={tmp_path}/out"]
    command += ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', rows)}", "dataset.task=text"]
    command += ["tools=calculator", "reward=orchestrator", "eval.size=4", "eval.samples=2", "eval.retries=0"]
    cli(*command, "eval.concurrency=1", status=1)
    paid.answer = calculates
    cli(*command)
    served = RunFolder(tmp_path / "out").read_evaluation()["served"]
    for usage in (served["usage"], served["baseline_usage"]):
        assert (usage["replies"], usage["input_tokens"], usage["output_tokens"]) == (2, 20, 6)
        assert usage["seconds"] > 0
    assert served["baseline_usage"]["dollars_per_1000"] == pytest.approx(0.088)


@pytest.mark.slow
def test_a_runs_own_answers_stand_beside_a_paid_model_without_a_server(servers, finished, cli, tmp_path):
    run = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    servers[1].answer = lambda request: {"content": "yes"}
    printed = cli("eval", run.path, servers[1].setting, "model.id=large", *PAID, f"output_dir={tmp_path}/out")
    usage = RunFolder(tmp_path / "out").read_evaluation()["served"]["baseline_usage"]
    words = sum(len(row.prompt.split()) for row in run.read_split("test")) / 15
    assert usage["input_tokens"] == pytest.approx(words)
    assert re.search(r"Seconds for a reply, median +[\d.]+ +unknown", printed)


def test_an_hour_is_paid_once_for_requests_side_by_side_and_not_for_a_pause():
    replies = [Spent(1, 1, 0, started, seconds) for started, seconds in [(100, 4), (101, 1), (103, 3), (900, 3)]]
    assert usage_of(replies, 2, ModelPrice(per_hour=3.6))["dollars_per_1000"] == pytest.approx(1000 * 0.009 / 2)


def test_each_reply_of_a_stored_episode_reads_all_that_came_before_it():
    turns = [("assistant", "ab"), ("tool", "cde"), ("assistant", "f")]
    answer = {"completion": "f", "episode": {"messages": [{"role": role, "content": text} for role, text in turns]}}
    assert counted_replies("0123456789", answer, len) == [Spent(10, 3), Spent(17, 2)]
