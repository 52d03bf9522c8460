"""`eval.endpoint` through the real client, against a server that answers as each test tells it to."""

import gzip
import json
import re
import shutil
import threading

import httpx2
import pytest

from grpo_recipes.chat.families import write_calls
from grpo_recipes.store.folder import RunFolder
from tests.support import chat_server, runs
from tests.support.chat_server import Ended, redirect, refusal, serving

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
    monkeypatch.setattr("grpo_recipes.evaluation.endpoint_client._FIRST_WAIT_SECONDS", 0)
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
    changes = ["eval.request.max_tokens=null", "eval.request.seed=1", "eval.key_variable=OPENAI_API_KEY"]
    printed, folder = evaluate("model.id=mine/small", "eval.baseline=large", "eval.concurrency=4", *changes)
    assert "The served model is better than large: +100.0 points" in printed
    assert server.keys == {f"Bearer {KEY}"}
    request = server.requests[0]
    assert request["tools"] == [{"type": "function", "function": TOOL}]
    assert len(request["messages"]) == 1
    assert (request["temperature"], request["seed"], "max_tokens" in request) == (0, 1, False)
    assert "Served" in folder.report.read_text()
    assert "finished" in cli("status", folder.path)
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
    assert evaluate()[1].read_evaluation()["after"]["accuracy"] == 1
    assert len(server.requests) == 24


@pytest.mark.parametrize(
    ("answer", "status", "advice"),
    [(500, 1, "eval.retries"), ({}, 1, "Check the server"), (401, 2, "eval.key_variable"), (400, 2, "eval.request")],
)
def test_a_request_that_keeps_failing_is_an_error_and_no_wrong_answer(server, evaluate, answer, status, advice):
    server.answer = lambda request: answer if number(request) == 5 else right(request)
    printed, folder = evaluate("eval.retries=1", status=status)
    assert advice in printed
    assert folder.read_state()["status"] == "failed"
    assert not folder.evaluation.exists()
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
        assert [message.get("tool_call_id") for message in messages] == [None, None, None, "c0", "c1"]
        return {"content": messages[3]["content"]}

    server.answer = answer
    rows = runs.write_jsonl(tmp_path / "rows.jsonl", [{"question": f"{n} * 7", "answer": str(n * 7)} for n in (3, 4)])
    command = ["eval", server.setting, "dataset=file", f"dataset.path={rows}", "dataset.task=text", "eval.size=2"]
    command += ["tools=calculator", "reward=orchestrator", "tools.max_calls_per_turn=1"]
    assert "100.0%" in cli(*command, f"output_dir={tmp_path}/a")
    episode = RunFolder(tmp_path / "a").read_samples()[0]["after"]["episode"]
    assert [call["name"] for call in episode["calls"]] == ["calculator", None]
    assert episode["tokens"] == 6
    cli(*command, f"output_dir={tmp_path}/b", "tools.max_turns=1")
    assert RunFolder(tmp_path / "b").read_samples()[0]["after"]["episode"]["ending"] == "turn_limit"


@pytest.mark.slow
def test_a_run_is_shown_beside_what_the_server_makes_of_it(server, finished, cli, tmp_path):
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
    assert f"The rows that differ: {changed['id']}." in printed
    assert "in the run" in printed
    assert {request["model"] for request in server.requests} == {"small"}


def accuracy(folder):
    return folder.read_evaluation()["after"]["accuracy"]


@pytest.fixture
def openai_account(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-private")


def test_another_server_gets_nothing_that_is_meant_for_openai(server, evaluate, openai_account):
    evaluate()
    assert server.keys == {None}
    assert "private" not in str(server.headers)


def test_a_named_key_is_sent_alone_and_removed_from_replies(server, evaluate, openai_account, monkeypatch):
    monkeypatch.setenv("MINE", "my/own-long-key")
    reply = json.dumps({"choices": [{"message": {"content": "my/own-long-key"}}]}).replace("/", "\\/")
    server.answer = lambda request: lambda handler: handler.stream(200, [reply.encode()])
    _, folder = evaluate("eval.key_variable=MINE")
    assert server.keys == {"Bearer my/own-long-key"}
    assert "private" not in str(server.headers)
    assert folder.read_samples()[0]["after"]["completion"] == "<MINE>"


def test_an_answer_is_not_changed_for_a_secret_that_the_server_never_got(server, evaluate, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    server.answer = lambda request: {"content": "Use postgres."}
    assert evaluate()[1].read_samples()[0]["after"]["completion"] == "Use postgres."


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://example.test/api.openai.com/v1", False),
    ],
)
def test_only_openai_over_https_gets_its_key_unasked(evaluate, openai_account, monkeypatch, url, is_openai):
    sent = []

    async def without_a_network(transport, request):
        sent.append(request.headers)
        return httpx2.Response(200, json={"choices": [{"message": {"content": "No."}}]})

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", without_a_network)
    evaluate(f"eval.endpoint={url}", "model.id=large")
    given = {(headers.get("authorization"), headers.get("openai-organization")) for headers in sent}
    assert given == {(f"Bearer {KEY}", "org-private") if is_openai else (None, None)}


def test_a_redirect_is_followed_only_on_the_same_server(server, evaluate):
    with serving(right) as other:
        server.answer = lambda request: redirect(f"{other.url}/chat/completions")
        assert "redirects to" in evaluate("eval.key_variable=OPENAI_API_KEY", status=2)[0]
    assert not other.requests
    server.requests.clear()
    server.answer = lambda request: right(request) if server.requests.count(request) > 1 else redirect("/v2/chat")
    assert accuracy(evaluate()[1]) == 1


@pytest.mark.parametrize(
    ("answer", "seconds", "cause"),
    [
        (chat_server.drips, 0.5, "no whole reply within 0.5 s"),
        (chat_server.floods, 300, "larger than the limit of 16 MB"),
        (chat_server.floods_compressed, 300, "larger than the limit of 16 MB"),
    ],
)
def test_a_reply_is_limited_in_time_and_size(server, evaluate, answer, seconds, cause):
    server.answer = lambda request: answer
    assert cause in evaluate(f"eval.timeout_seconds={seconds}", "eval.retries=0", "eval.concurrency=1", status=1)[0]


def test_a_compressed_reply_is_read(server, evaluate):
    def compressed(request):
        body = gzip.compress(json.dumps({"choices": [{"message": right(request)}]}).encode())
        return lambda handler: handler.stream(200, [body], **{"Content-Encoding": "gzip"})

    server.answer = compressed
    assert accuracy(evaluate()[1]) == 1


@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource"])
def test_a_reply_that_ends_in_the_servers_error_is_asked_for_again(server, evaluate, reason):
    server.answer = lambda r: right(r) if server.requests.count(r) > 1 else Ended({"content": ""}, reason)
    assert accuracy(evaluate()[1]) == 1


def test_a_reply_that_a_filter_withholds_is_left_out(server, evaluate):
    server.answer = lambda request: right(request) if number(request) else Ended({"content": None}, "content_filter")
    evaluation = evaluate()[1].read_evaluation()
    assert (evaluation["after"]["accuracy"], evaluation["n"], evaluation["unscored"]) == (1, 7, 1)


def reasons(answer, refuses=True):
    """A model with OpenAI's rules for reasoning models, which thinks for 5,000 tokens that nobody sees."""

    def reply(request):
        if refuses and "max_tokens" in request:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", "max_tokens")
        if refuses and request.get("temperature", 1) != 1:
            return refusal("Unsupported value: 'temperature' does not support 0 with this model.", "temperature")
        limit = request.get("max_completion_tokens") or request.get("max_tokens") or 100_000
        return Ended(answer(request), "stop", 5000) if limit > 5000 else Ended({"content": ""}, "length", limit)

    return reply


@pytest.mark.parametrize("refuses", [False, True])
def test_a_reasoning_model_has_room_to_think(server, evaluate, refuses):
    server.answer = reasons(right, refuses)
    printed, folder = evaluate()
    assert accuracy(folder) == 1
    assert ("refuses `temperature`" in printed) == refuses


def test_answers_that_a_chosen_limit_cuts_off_are_counted(server, evaluate):
    server.answer = reasons(right)
    _, folder = evaluate("eval.max_tokens=100")
    assert "cut off 8 of the answers" in " ".join(folder.read_state()["warnings"])


def test_a_field_that_the_person_has_set_is_never_dropped(server, evaluate):
    server.answer = reasons(right)
    assert "'temperature' does not support" in evaluate("eval.request.temperature=0.5", status=2)[0]


@pytest.mark.slow
@pytest.mark.parametrize("named", [[], ["model.id=small"]])
def test_a_runs_limit_holds_for_its_own_model_alone(server, finished, cli, tmp_path, named):
    run = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    requests = [row.example.messages[-1]["content"] for row in run.read_split("test")]
    own = {text: sample["after"]["completion"] for text, sample in zip(requests, run.read_samples(), strict=False)}

    server.answer = lambda request: Ended({"content": own[request["messages"][-1]["content"]]}, "length")
    assert "the same verdict as the run's own answers" in cli("eval", run.path, server.setting, *named)
    assert {request["max_tokens"] for request in server.requests} == {6}

    server.answer = reasons(lambda request: {"content": "yes"})
    assert "100.0%" in cli("eval", run.path, server.setting, *named)

    server.answer = lambda r: Ended({"content": "Well,"}, "length") if "max_tokens" in r else {"content": "yes"}
    assert "cut off" not in cli("eval", run.path, server.setting, "model.id=wordy")
    newest = max((run.path / "evals").iterdir(), key=lambda path: path.stat().st_mtime)
    assert accuracy(RunFolder(newest)) == 1


LOOSE_TOOLS = [
    {"name": name, "description": name, "parameters": {"type": "object", "properties": {"xs": {"type": "array"}}}}
    for name in ("math.sum", "math_sum", "long" * 20)
]


@pytest.mark.parametrize("is_strict", [True, False])
def test_tools_are_renamed_only_for_a_server_that_refuses_them(server, cli, tmp_path, is_strict):
    def answer(request):
        tools = [tool["function"] for tool in request["tools"]]
        earlier = [call["function"] for message in request["messages"] for call in message.get("tool_calls", ())]
        if is_strict and not all(re.fullmatch(r"[\w-]{1,64}", each["name"]) for each in tools + earlier):
            return refusal("String does not match pattern.", "tools[0].function.name")
        if is_strict and not all("items" in tool["parameters"]["properties"]["xs"] for tool in tools):
            return refusal("Invalid schema: array schema missing items.", "tools[0].function.parameters")
        return calls(tools[number(request)]["name"], '{"xs": [1]}')

    server.answer = answer
    earlier = [
        {"role": "user", "content": "Begin."},
        {"role": "assistant", **calls("math.sum", '{"xs": []}'), "weight": 0},
        {"role": "tool", "content": "0"},
    ]
    turns = [
        [{"role": "user", "content": f"Take {n}"}, {"role": "assistant", **calls(tool["name"], '{"xs": [1]}')}]
        for n, tool in enumerate(LOOSE_TOOLS)
    ]
    rows = runs.write_jsonl(tmp_path / "rows.jsonl", [{"messages": earlier + t, "tools": LOOSE_TOOLS} for t in turns])
    cli("eval", server.setting, "dataset=file", f"dataset.path={rows}", "eval.size=3", f"output_dir={tmp_path}/out")
    assert accuracy(RunFolder(tmp_path / "out")) == 1
    assert ([tool["function"] for tool in server.requests[-1]["tools"]] == LOOSE_TOOLS) != is_strict


@pytest.fixture
def episodes(server, tmp_path):
    rows = [{"question": f"{n} * 7", "answer": str(n * 7)} for n in range(4)]
    data = ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', rows)}", "dataset.task=text"]
    return ["eval", server.setting, *data, "eval.size=4", "tools=calculator", "reward=orchestrator"]


def calculates(request):
    last = request["messages"][-1]
    if last["role"] == "tool":
        return {"content": f"Answer: {last['content']}"}
    return calls("calculator", json.dumps({"expression": last["content"]}))


@pytest.mark.parametrize("wanted", ["thought_signature", "reasoning_content"])
def test_a_rows_earlier_calls_get_the_fields_that_a_server_insists_on(server, cli, tmp_path, wanted):
    server.answer = lambda r: right(r) if wanted in str(r["messages"]) else refusal(f"Missing {wanted}.")
    messages = [
        {"role": "user", "content": "Begin."},
        {"role": "assistant", **calls("f", '{"n": 0}'), "weight": 0},
        {"role": "tool", "content": "0"},
        {"role": "user", "content": "Take 1"},
        {"role": "assistant", **calls("f", '{"n": 1}')},
    ]
    rows = runs.write_jsonl(tmp_path / "rows.jsonl", [{"messages": messages, "tools": [TOOL]}])
    cli("eval", server.setting, "dataset=file", f"dataset.path={rows}", "eval.size=1", f"output_dir={tmp_path}/out")
    assert accuracy(RunFolder(tmp_path / "out")) == 1


def test_the_assistants_message_goes_back_whole(server, episodes, cli, tmp_path):
    signature = {"google": {"thought_signature": "c2ln"}}

    def answer(request):
        message = calculates(request) | {"reasoning_content": "Hm.", "audio": None}
        for call in message.get("tool_calls", ()):
            call["extra_content"] = signature
        return message

    server.answer = reasons(answer, refuses=False)
    cli(*episodes, f"output_dir={tmp_path}/out")
    returned = server.requests[-1]["messages"][-2]
    assert returned.keys() == {"role", "content", "tool_calls", "reasoning_content"}
    assert returned["tool_calls"][0]["extra_content"] == signature
    assert accuracy(RunFolder(tmp_path / "out")) == 1


@pytest.mark.parametrize("folder", [[], ["output_dir=out"]])
def test_the_same_command_goes_on_without_asking_twice(server, episodes, cli, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    command = [*episodes, *folder, "eval.samples=2", "eval.retries=0", "eval.concurrency=1"]
    server.answer = lambda request: calculates(request) if len(server.requests) <= 11 else 500
    cli(*command, status=1)
    with next(tmp_path.rglob("replies-*.jsonl")).open("a") as file:
        file.write('{"key": "a line that a kill cut')
    server.answer = calculates
    assert "100.0%" in cli(*command)
    # Two requests for each of three episodes of four rows, and the one that failed.
    assert len(server.requests) == 25
    assert not list(tmp_path.rglob("replies-*"))


def test_kept_replies_are_not_used_for_another_request(server, evaluate):
    server.answer = lambda request: {"content": "No."} if len(server.requests) < 8 else 500
    evaluate("eval.retries=0", "eval.concurrency=1", status=1)
    server.answer = right
    assert accuracy(evaluate("eval.request.seed=1")[1]) == 1
