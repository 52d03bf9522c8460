"""`eval.endpoint` through the real client, against a server that answers as each test tells it to."""

import json
import threading

import pytest

from grpo_recipes.rewards.syntaxes import write_calls
from grpo_recipes.store.folder import RunFolder
from tests.support import runs
from tests.support.chat_server import serving

KEY = "sk-a-key-for-the-tests"
TOOL = {"name": "f", "description": "Takes a number.", "parameters": {"properties": {"n": {"type": "integer"}}}}


def calls(name, *arguments):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": a}} for n, a in enumerate(arguments)
    ]
    return {"content": None, "tool_calls": made}


def number(request):
    return int(request["messages"][-1]["content"].split()[-1])


def right(request):
    return calls("f", json.dumps({"n": number(request)}))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving(right) as started:
        yield started


@pytest.fixture
def evaluate(server, cli, tmp_path):
    rows = [
        {"query": f"Take {n}", "tools": [TOOL], "answers": [{"name": "f", "arguments": {"n": n}}]} for n in range(8)
    ]
    data = ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', rows)}", "eval.size=8"]

    def run(*overrides, status=0):
        printed = cli("eval", server.setting, *data, f"output_dir={tmp_path}/out", *overrides, status=status)
        assert not any(KEY.encode() in text for text in (printed.encode(), *runs.file_contents(tmp_path).values()))
        return printed, RunFolder(tmp_path / "out")

    return run


def test_two_served_models_are_compared_with_no_download(server, evaluate, cli):
    everyone = threading.Barrier(4, timeout=30)

    def answer(request):
        everyone.wait()
        return right(request) if request["model"] == "mine/small" else {"content": "I cannot."}

    server.answer = answer
    changes = ["eval.request.max_tokens=null", "eval.request.seed=1"]
    printed, folder = evaluate("model.id=mine/small", "eval.baseline=large", "eval.concurrency=4", *changes)
    assert "The served model is better than large: +100.0 points" in printed and server.keys == {f"Bearer {KEY}"}
    request = server.requests[0]
    assert request["tools"] == [{"type": "function", "function": TOOL}] and len(request["messages"]) == 1
    assert (request["temperature"], request["seed"], "max_tokens" in request) == (0, 1, False)
    assert "Served" in folder.report.read_text() and "finished" in cli("status", folder.path)
    assert "is in use" in evaluate(status=2)[0]


def test_only_a_call_that_the_server_delivers_is_correct(server, evaluate):
    server.answer = lambda request: [
        right(request),
        {"content": write_calls([{"name": "f", "arguments": {"n": 1}}], "hermes")},
        calls("f", '{"n": 2'),
        calls("f", '{"n": "3"}'),
        calls("f", {"n": 4}),
        right(request) | {"content": "Sure."},
        right(request) | {"content": "\n", "reasoning_content": "Hm."},
        {"content": None},
    ][number(request)]
    samples = evaluate("reward.call_syntax=qwen3_coder")[1].read_samples()
    mistakes = [s["after"]["mistake"] for s in sorted(samples, key=lambda s: s["answer"][0]["arguments"]["n"])]
    assert mistakes == [None, "format", "malformed", "wrong_arguments", None, "format", None, "no_call"]


def test_a_request_that_fails_at_first_is_repeated(server, evaluate):
    server.answer = lambda request: [429, 503, right(request)][server.requests.count(request) - 1]
    assert evaluate()[1].read_evaluation()["after"]["accuracy"] == 1 and len(server.requests) == 24


@pytest.mark.parametrize(
    ("answer", "status", "advice"),
    [(500, 1, "eval.retries"), ({}, 1, "Check the server"), (401, 2, "OPENAI_API_KEY"), (400, 2, "eval.request")],
)
def test_a_request_that_keeps_failing_is_an_error_and_no_wrong_answer(server, evaluate, answer, status, advice):
    server.answer = lambda request: answer if number(request) == 5 else right(request)
    printed, folder = evaluate("eval.retries=1", status=status)
    assert advice in printed and folder.read_state()["status"] == "failed" and not folder.evaluation.exists()
    server.answer = right
    assert evaluate()[1].read_evaluation()["after"]["accuracy"] == 1


def test_mistakes_in_the_command_are_named(server, evaluate, cli, toy):
    server.models = ("a", "b")
    assert "has: a, b" in evaluate(status=2)[0]
    assert "looks like a secret" in evaluate("eval.request.api_key=abc", status=2)[0]
    assert "for the verb `eval`" in cli(*toy, server.setting, status=2)
    assert not server.requests


def test_an_episode_runs_its_tools_here(server, cli, tmp_path):
    def answer(request):
        *_, last = messages = request["messages"]
        if last["role"] == "user":
            return calls("calculator", json.dumps({"expression": last["content"]}), '{"expression": "0"}')
        assert [message.get("tool_call_id") for message in messages] == [None, None, "c0", "c1"]
        return {"content": messages[2]["content"]}

    server.answer = answer
    rows = runs.write_jsonl(tmp_path / "rows.jsonl", [{"question": f"{n} * 7", "answer": str(n * 7)} for n in (3, 4)])
    command = ["eval", server.setting, "dataset=file", f"dataset.path={rows}", "dataset.task=text", "eval.size=2"]
    command += ["tools=calculator", "reward=orchestrator", "tools.max_calls_per_turn=1"]
    assert "100.0%" in cli(*command, f"output_dir={tmp_path}/a")
    episode = RunFolder(tmp_path / "a").read_samples()[0]["after"]["episode"]
    assert [call["name"] for call in episode["calls"]] == ["calculator", None] and episode["tokens"] == 6
    cli(*command, f"output_dir={tmp_path}/b", "tools.max_turns=1")
    assert RunFolder(tmp_path / "b").read_samples()[0]["after"]["episode"]["ending"] == "turn_limit"


@pytest.mark.slow
def test_a_run_is_shown_beside_what_the_server_makes_of_it(server, finished, cli, tmp_path):
    import shutil

    run = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    samples = {
        row.example.messages[-1]["content"]: s
        for row, s in zip(run.read_split("test"), run.read_samples(), strict=False)
    }
    changed = next(sample for sample in samples.values() if sample["after"]["correct"])

    def answer(request):
        sample = samples[request["messages"][-1]["content"]]
        return {"content": "" if sample is changed else sample["after"]["completion"]}

    server.answer = answer
    printed = cli("eval", run.path, server.setting)
    assert f"The rows that differ: {changed['id']}." in printed and "in the run" in printed
    assert {request["model"] for request in server.requests} == {"small"}
