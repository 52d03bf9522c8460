"""`reward.free_text` for single calls, and what a plan says about it."""

import pytest

from grpo_recipes import Example
from grpo_recipes.launch.checks.free_text import check_free_text, suggest_free_text
from tests.support import runs
from tests.support.episodes import call

TEXT = {"type": "string"}
TOOLS = [{"name": "desk.ticket", "parameters": {"properties": {"summary": TEXT, "note": TEXT, "address": TEXT}}}]
GOLD = {"summary": "The lamp came broken", "address": "12 Mill Lane, Cork"}
ROW = Example(
    "1",
    [{"role": "user", "content": "My lamp is in pieces. I am at 12 Mill Lane Cork."}],
    TOOLS,
    [{"name": "desk.ticket", "arguments": GOLD}],
)
FREE = "reward.free_text=[desk.ticket.summary,desk.ticket.note]"


@pytest.mark.parametrize(
    ("changes", "correct"),
    [
        ({"summary": "Broken lamp"}, True),
        ({"note": "Be quick"}, True),
        ({"summary": " "}, False),
        ({"summary": 5}, False),
        ({"summary": "Broken lamp", "address": "Cork"}, False),
    ],
)
def test_any_words_will_do_for_a_free_argument_alone(changes, correct):
    reply = call("desk.ticket", **GOLD | changes)
    score = runs.compose("reward=tool_call_graded", FREE).build_scorer().score(reply, ROW)
    assert score.verdict.correct == (score.terms["partial_reward"] == 1) == correct
    assert not runs.compose().build_scorer().score(reply, ROW).verdict.correct


def test_a_plan_suggests_the_agents_own_sentences_and_refuses_unknown_names():
    (finding,) = suggest_free_text(runs.compose(), [ROW])
    assert "'reward.free_text=[desk.ticket.summary]'" in finding.text
    assert not [*suggest_free_text(runs.compose(FREE), [ROW]), *check_free_text(runs.compose(FREE), [ROW], ())]
    (finding,) = check_free_text(runs.compose("reward.free_text=[desk.ticket.sumary]"), [ROW], ())
    assert finding.refuses
    assert "desk.ticket.summary" in finding.text
