"""The quickstart's environment, and episodes that need no reply in words."""

from dataclasses import replace

from grpo_recipes import Example, compose
from grpo_recipes.chat.forms import calls_in
from grpo_recipes.data import home
from tests.support.episodes import call, play, said

HOME = ("tools=home", "reward=state", "tools.final_reply=false")
WARM = Example(
    "0", [{"role": "user", "content": "Brr."}], answer={"expected_state": {"rooms": {"den": {"heating": "up"}}}}
)
RIGHT, INVALID = call("heating", room="den", set="up"), call("heating", room="den", set="warm")


def test_only_the_wanted_change_is_correct():
    run = compose(*HOME, "tools.max_turns=1")
    scorer = run.build_scorer()
    wrong = [INVALID, RIGHT.replace("up", "down"), RIGHT.replace("den", "gym"), "Done."]
    wrong.append(RIGHT + call("lights", room="den", set="on"))
    correct = [scorer.score(play(run, [reply], WARM), WARM).verdict.correct for reply in [RIGHT, *wrong]]
    assert correct == [True] + [False] * len(wrong)


def test_calls_that_succeed_end_the_turn_and_one_that_fails_may_be_corrected():
    episode = play(compose(*HOME), [INVALID, RIGHT, "never said"], WARM)
    assert (episode.ending, said(episode, "assistant")) == ("answered", [INVALID, RIGHT])
    assert [text[:6] for text in said(episode)] == ["Error:"]
    assert play(compose(*HOME, "tools.max_turns=1"), [INVALID, RIGHT], WARM).ending == "turn_limit"


def test_the_users_next_turn_follows_the_calls():
    row = replace(WARM, user_turns=[{"content": "And the gym."}])
    episode = play(compose(*HOME, "tools.max_turns=1"), [RIGHT, RIGHT.replace("den", "gym")], row)
    assert [message["role"] for message in episode.messages] == ["assistant", "user", "assistant"]
    assert list(episode.state["rooms"]) == ["den", "gym"]


def test_each_demonstration_reaches_its_state_and_no_held_out_room_is_trained_on():
    run = compose(*HOME)
    scorer = run.build_scorer()
    rows = [item for item in home.generate(1500, hold_out=0.3) if isinstance(item, Example)]
    for row in {row.columns["category"]: row for row in rows}.values():
        (made,) = calls_in(row.demonstration[0])
        assert scorer.score(play(run, [call(made["name"], **made["arguments"])], row), row).verdict.correct
    rooms = [next(iter(row.answer["expected_state"]["rooms"])) for row in rows]
    assert not set(rooms[:1050]) & set(rooms[1050:])
    assert len({row.messages[0]["content"] for row in rows}) == 1500
