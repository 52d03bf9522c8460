"""An MCP server that dies, forgets its sessions or floods: no write is made twice, and the model is not blamed."""

import pytest

from grpo_recipes import InputError
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox
from tests.support import mcp_server, models, runs
from tests.support.episodes import row

pytestmark = pytest.mark.slow
SCRIPT = models.CONFIG_DIR / "ledger_server.py"
RESET, STATE = "tools.use.mcp.reset_tool=greet", "tools.use.mcp.state_tool=refunds"


@pytest.fixture
def stdio(tmp_path):
    return mcp_server.over_stdio(tmp_path, SCRIPT)


@pytest.fixture
def http(tmp_path):
    with mcp_server.over_http(tmp_path, SCRIPT) as settings:
        yield settings


@pytest.fixture
def begin():
    opened = []

    def session(*overrides):
        run = runs.compose(*overrides, "tools.use.mcp.allow=[refund,refunds,report,flood]")
        opened.append(Dialogue.begin(Toolbox(run.tools), run, row()).session)
        return opened[-1]

    yield session
    for each in opened:
        each.close()


@pytest.mark.parametrize("own_tools", [[], [RESET], [RESET, STATE], ["tools.use.mcp.shared_session=true"]], ids=str)
def test_no_write_is_repeated_on_a_server_that_remembers_it(stdio, begin, tmp_path, own_tools):
    session = begin(*stdio, *own_tools)
    session.call("refund", {"order": 1})
    (tmp_path / "die").touch()
    session.call("refund", {"order": 2})
    assert (tmp_path / "ledger").read_text().split() == ["1", "2"]
    assert session.problem


def test_a_read_does_not_bring_earlier_writes_back(stdio, begin, tmp_path):
    session = begin(*stdio)
    session.call("refund", {"order": 1})
    (tmp_path / "die").touch()
    session.call("refunds", {})
    assert (tmp_path / "ledger").read_text().split() == ["1"]
    assert "lost after a call of refund" in session.problem


def test_a_session_that_is_refused_with_400_is_opened_again(http, begin, tmp_path):
    session = begin(*http)
    (tmp_path / "forget").touch()
    assert session.call("refund", {"order": 1}) == "ok"
    (tmp_path / "forget").touch()
    session.call("refund", {"order": 2})
    assert (tmp_path / "ledger").read_text().split() == ["1"]
    assert [use.failed for use in session.calls] == [False]
    assert session.problem


def test_a_garbled_reply_or_an_internal_error_is_not_the_models(http, begin, tmp_path):
    session = begin(*http)
    for fault in ("garble", "fail"):
        (tmp_path / fault).touch()
        session.call("refunds", {})
    assert [use.failed for use in session.calls] == [False, False]


def test_a_list_without_a_declared_type_stays_a_list(stdio, begin):
    assert begin(*stdio).call("refunds", {}) == "[]"
    session = begin(*stdio, STATE)
    for order in (1, 2):
        session.call("refund", {"order": order})
    outcome = session.finish()
    assert (outcome.initial_state, outcome.state) == ([], [{"order": 1}, {"order": 2}])


def test_a_program_that_floods_is_cut_off(stdio, begin):
    session = begin(*stdio)
    assert session.call("report", {"megabytes": 2}).startswith("xxx")
    session.call("flood", {})
    assert "larger than the limit of 16 MB" in str(session.problem)


def test_over_http_a_reply_is_limited_after_decompression(http, begin, tmp_path):
    first, second = (begin(*http, "tools.use.mcp.start_seconds=5") for _ in range(2))
    assert first.call("report", {"megabytes": 2}).startswith("xxx")
    first.call("report", {"megabytes": 17})
    assert "larger than the limit of 16 MB" in str(first.problem)
    (tmp_path / "bomb").touch()
    second.call("refund", {"order": 1})
    assert "larger than the limit of 16 MB" in str(second.problem)


def test_episodes_are_not_judged_on_a_state_that_they_all_share(begin, tmp_path):
    (tmp_path / "stateless").touch()
    with mcp_server.over_http(tmp_path, SCRIPT) as http, pytest.raises(InputError, match="keeps no sessions"):
        begin(*http, STATE)
