"""`tools=mcp` through the official SDK, against a real server over both transports."""

import json
import subprocess
import sys
from unittest.mock import patch

import anyio
import psutil
import pytest

from grpo_recipes.backends.remote.own_code import OwnCode
from grpo_recipes.backends.remote.requirements import job_requirements
from grpo_recipes.system.time_limit import TimedOut
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox
from tests.support import mcp_server, models, runs
from tests.support.episodes import call, play, row

pytestmark = pytest.mark.slow
ALL = "tools.use.mcp.allow=[look,add,ticket,wait,crash,whoami]"
OWN = [f"tools.use.mcp.{key}" for key in ("reset_tool=begin", "state_tool=everything", "reward_tool=grade")]
SHARED = "tools.use.mcp.shared_session=true"
PASS = "a-pass-for-the-tests"


@pytest.fixture
def http(tmp_path):
    with mcp_server.over_http(tmp_path) as settings:
        yield settings


@pytest.fixture(params=["stdio", "http"])
def server(request, tmp_path):
    return request.getfixturevalue("http") if request.param == "http" else mcp_server.over_stdio(tmp_path)


def sessions(*overrides, rows):
    toolbox = Toolbox((run := runs.compose(*overrides)).tools)
    return [Dialogue.begin(toolbox, run, example).session for example in rows]


def wait_in(session):
    """Only this call gets a short limit, so that a busy machine fails no other."""
    (episode,) = session._opened.values()
    with patch.object(episode, "_seconds", 1):
        return session.call("wait", {})


def test_each_episode_has_its_own_session_which_is_rebuilt_when_the_server_dies(server, tmp_path):
    first, second = sessions(*server, ALL, *OWN, rows=[row(0, start=1, other=2), row(1, start=5)])
    assert [each.call("add", {"amount": 2}) for each in (first, second, first)] == ["3", "7", "5"]
    assert first.call("add", {"amount": -1}).endswith("the amount is negative")
    assert "valid integer" in first.call("add", {"amount": "many"})
    assert "no such tool" in first.call("grade", {})
    assert "surrogates" in first.call("add", {"amount": "\ud800"})
    (tmp_path / "die").touch()
    assert first.call("add", {"amount": 1}) == "6"
    assert not (tmp_path / "die").exists()
    assert [use.failed for use in first.calls] == [False, False, True, True, True, True, False]
    outcomes = first.finish().recorded(), second.finish().state
    began = {"observation": " The total is 1.", "initial_state": {"total": 1}}
    assert outcomes == (began | {"state": {"total": 6}, "reward": 0.6}, {"total": 7})


def test_an_ordinary_value_stays_in_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_OTHER", "eu-central-1")
    settings = [*mcp_server.over_stdio(tmp_path), ALL, "tools.use.mcp.variables=[TOY_OTHER]"]
    (session,) = sessions(*settings, rows=[row(0)])
    assert session.call("whoami", {}).split()[1:] == ["None", "eu-central-1"]


def test_a_program_is_ended_with_a_call_that_times_out_and_gets_only_the_named_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_PASS", PASS)
    monkeypatch.setenv("TOY_OTHER", "other")
    (tmp_path / "by-episode").touch()
    settings = [*mcp_server.over_stdio(tmp_path), ALL, *OWN, SHARED, "tools.use.mcp.variables=[TOY_PASS]"]
    first, second = sessions(*settings, rows=[row(0, start=1), row(1, start=5)])
    process, *given = (told := first.call("whoami", {})).split()
    assert given == ["<TOY_PASS>", "None"]
    assert second.call("whoami", {}) == told
    assert wait_in(first) == "Error: the call timed out after 1 s"
    runs.wait_until(lambda: (tmp_path / "cancelled").exists() and not psutil.pid_exists(int(process)), seconds=30)
    assert [each.call("add", {"amount": 1}) for each in (first, second)] == ["2", "6"]

    # Neither a server that dies each time nor a state that cannot be made again is held against the model.
    second.call("ticket", {})
    first.call("crash", {})
    second.call("look", {})
    assert "lost twice in a call of crash" in first.problem
    assert "out of cheese" in first.problem
    assert "ticket then gave another result" in second.problem
    assert [use.name for use in first.calls] == ["whoami", "wait", "add"]


def test_check_shows_the_tools_and_wants_a_token_and_those_that_write_named(http, cli, toy, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(PASS)
    assert "HTTP 401" in (said := cli("data", *toy, *http, status=2))
    assert "token_variable" in said
    http += ["tools.use.mcp.token_variable=TOY_PASS"]
    assert "TOY_PASS, which is not set" in cli("data", *toy, *http, status=2)
    monkeypatch.setenv("TOY_PASS", PASS)
    names = [tool["name"] for tool in json.loads(cli("data", *toy, *http).splitlines()[0])["tools"]]
    assert names == ["look", "add", "ticket", "wait", "crash", "whoami", "begin", "everything", "grade"]
    assert "does not mark add, ticket, begin as read-only" in cli("check", *toy, *http, status=2)
    assert "Did you mean add?" in cli("data", *toy, *http, "tools.use.mcp.allow=[ad]", status=2)
    plan = cli("check", *toy, *http, "tools.use.mcp.allow=[look,add]")
    assert "look (read-only): Look at the answer." in plan
    assert "add (may change things)" in plan
    assert "ticket" not in plan
    assert PASS not in plan


def test_over_http_a_slow_call_is_cancelled_and_a_gateways_error_is_not_the_models(http, tmp_path):
    (session,) = sessions(*http, ALL, rows=[row()])
    assert [session.call("add", {"amount": 1}), wait_in(session)] == ["1", "Error: the call timed out after 1 s"]
    runs.wait_until((tmp_path / "cancelled").exists, seconds=10)
    assert session.call("add", {"amount": 1}) == "2"
    (tmp_path / "gateway").touch()
    with patch.object(*session._opened, "_start_seconds", 2):
        session.call("look", {})
    assert "HTTP 502" in session.finish().problem
    assert len(session.calls) == 3


@pytest.mark.parametrize(("tool", "error"), [("whoami", anyio.ClosedResourceError()), ("look", TimedOut(1))])
def test_a_broken_client_or_one_slow_read_is_not_the_models_failure(http, tool, error):
    (session,) = sessions(*http, ALL, rows=[row()])
    client = next(iter(session._opened.values()))._connection._client.result()
    with patch.object(client, "call_tool", side_effect=error) as broken:
        session.call(tool, {})
    assert broken.called
    assert [use.failed for use in session.calls] == [False]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "needs one server"),
        (["command=[no-such-program]"], "No such file or directory"),
        (["command=[python,-c,'raise SystemExit(\"no database\")']"], "it last printed: no database"),
        (["command=[cat,/dev/stdin,-]", "url=http://127.0.0.1/mcp"], "needs one server"),
        (["url='http://127.0.0.1/mcp?api_key=abc'"], "seems to hold a secret"),
        (["url=http://127.0.0.1/mcp", "token_variable=ghp_abc"], "never their values"),
    ],
)
def test_a_server_that_cannot_be_used_is_refused_with_the_cause(cli, toy, settings, message):
    assert message in cli("data", *toy, "tools=mcp", *(f"tools.use.mcp.{each}" for each in settings), status=2)


def test_training_learns_through_a_server_that_dies_and_then_hangs(server, tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_SERVER", str(tmp_path))
    server += [f"tools.use.mcp.timeout_seconds={mcp_server.SECONDS_PER_CALL}"]
    # A process for each episode would take a second to start.
    server += [SHARED] if "command" in server[1] else []
    folder = runs.train(
        *(f"model.id={models.write_caller(tmp_path / 'model')}", f"output_dir={tmp_path}/run", "eval.size=0"),
        *("experiment=toy_episodes", *server, "tools.use.mcp.allow=[look]", "strategy=full"),
        *("trainer.max_steps=12", "trainer.num_generations=4", "tools.straggler_seconds=null"),
        "reward.terms.harm._target_=toy_environments.harms_the_server",
    )
    steps = folder.read_metrics()
    faults = (tmp_path / "faults").read_text().split()
    assert faults == ["die", "freeze"]
    assert not any((tmp_path / fault).exists() for fault in faults)
    assert sum(step["reward"] for step in steps[-4:]) > sum(step["reward"] for step in steps[:4]) + 0.4
    assert not any(step.get("unscored_rate") for step in steps)
    assert steps[-1]["tools/look/calls"] > 0.5
    assert not any(step["tools/look/failures"] for step in steps)


def test_a_local_server_travels_with_what_it_imports(tmp_path, monkeypatch):
    (home := tmp_path / "home/servers").mkdir(parents=True)
    (home / "shop.py").write_text("import prices\n" + mcp_server.SCRIPT.read_text())
    (home / "prices.py").write_text("")
    (home / "unrelated.py").write_text("")
    monkeypatch.chdir(home.parent)
    run = runs.compose("tools=mcp", f"tools.use.mcp.command=[{sys.executable},servers/shop.py,nowhere]", ALL)
    sent = (own := OwnCode()).add_settings(run.to_settings()["tools"])["use"]["mcp"]["command"]
    assert sent == ["python", "shop.py", "nowhere"]
    assert own.files.keys() == {"shop.py", "prices.py"}
    assert "mcp==" in job_requirements(run, [])
    (job := tmp_path / "job").mkdir()
    subprocess.run(["mv", *own.files.values(), job], check=True)
    monkeypatch.chdir(job)
    episode = play(runs.compose("tools=mcp", f"tools.use.mcp.command=[{','.join(sent)}]", ALL), [call("look")])
    assert episode.messages[1]["content"] == "yes"


def test_the_recipes_gold_episodes_are_right_and_its_test_tasks_are_new():
    run = runs.compose("experiment=environment_cpu")
    rows, scorer = run.load_examples(), run.build_scorer()
    sides = [[r for r in rows.examples if rows.placements[r.id].side == side] for side in ("train", "held_out")]
    trained, held_out = (
        {str(value) for r in side for n, order in r.columns["orders"].items() for value in (n, *order.values())}
        for side in sides
    )
    assert trained & held_out == {"False"}
    tried = [*sides[0][:12], *sides[1][:12]]
    gold = [[m["tool_calls"][0]["function"] for m in r.demonstration if "tool_calls" in m] for r in tried]
    scripts = [[call(each["name"], **each["arguments"]) for each in calls] for calls in gold]
    episodes = scorer.replayer.play(scripts, tried)
    assert {len(script) for script in scripts} == {2, 3}
    assert all(score.verdict.correct for score in scorer.score_all(episodes, tried))
    for episode, example in zip(episodes, tried, strict=True):
        assert episode.messages[1::2] == example.demonstration[1::2]
    unfinished = scorer.score_all(scorer.replayer.play([script[:-1] for script in scripts], tried), tried)
    assert {score.verdict.mistake for score in unfinished} == {"nothing_changed"}
