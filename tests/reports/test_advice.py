import pytest

from grpo_recipes.reports.advice import advise
from grpo_recipes.reports.record import Record
from grpo_recipes.store.files import read_json, write_json, write_lines
from tests.support import runs

pytestmark = pytest.mark.slow
UNCLEAR = {"value": 0.0, "low": -0.2, "high": 0.2, "p": 1.0, "fixed": 0, "broken": 0}


@pytest.fixture
def flat(finished, copy_of):
    """A copy of a real run that gained nothing, with metrics that go from one value to another."""

    def make(gain=0.0, reason=None, correct=(0.2, 0.2), signal=(0.8, 0.8), cut_off=(0, 0)):
        folder = copy_of(finished())
        trends = {"full_match_rate": correct, "signal_rate": signal, "completions/clipped_ratio": cut_off}
        lines = folder.read_metrics()
        write_lines(folder.metrics, [m | {k: v[m["step"] > len(lines) / 2] for k, v in trends.items()} for m in lines])
        write_json(folder.evaluation, read_json(folder.evaluation) | {"gain": UNCLEAR | {"value": gain}})
        folder.update_state(status="stopped" if reason else "finished", reason=reason)
        return folder

    return make


@pytest.mark.parametrize(
    ("course", "cause", "override"),
    [
        ({"cut_off": (1, 1), "reason": "collapse: …"}, "cut off at 6 tokens", "trainer.max_completion_length=12"),
        ({"cut_off": (0.1, 0.95)}, "forgetting to stop", "trainer.learning_rate"),
        ({"reason": "non-finite loss"}, "overflowed", "trainer.learning_rate"),
        ({"correct": (0, 0), "signal": (0, 0), "reason": "no signal: …"}, "almost never right", "eval.samples=8"),
        ({"correct": (0, 0), "signal": (0.1, 0.1)}, "gold answers", "method=sft_grpo"),
        ({"correct": (0, 0)}, "gold answers", "method=sft_grpo"),
        ({"signal": (0.1, 0.1)}, "too much alike", "trainer.temperature"),
        ({"correct": (1, 1), "signal": (0, 0)}, "harder rows", ""),
        ({"correct": (0.5, 0.1), "gain": -0.1}, "too large", "trainer.learning_rate"),
        ({"correct": (0.5, 0.1), "gain": -0.1}, "favours wrong answers", ""),
        ({"correct": (0.2, 0.9)}, "by heart", "eval.keep_best=true"),
        ({"correct": (0.2, 0.9), "gain": 0.15}, "too few to confirm", "eval.size"),
        ({}, "too short", "trainer.max_steps=36"),
    ],
)
def test_a_run_that_did_not_learn_names_its_cause_and_overrides_that_work(flat, toy, course, cause, override):
    advice = advise(Record(flat(**course)))
    assert cause in advice.cause
    assert override in " ".join(advice.overrides)
    runs.compose(*toy, *advice.overrides)


def test_a_run_that_improved_or_was_interrupted_gets_none(finished, flat):
    assert advise(Record(finished())) is None
    assert advise(Record(flat(reason="interrupted by SIGTERM"))) is None


def test_the_terminal_and_the_page_show_it(flat, cli, open_page):
    folder = flat(cut_off=(1, 1))
    assert "Try a new run with: trainer.max_completion_length=12" in cli("status", folder.path)
    assert "trainer.max_completion_length=12" in open_page(folder.report).inner_text("#advice")


def test_with_tools_the_limit_of_one_reply_is_named_too(flat):
    record = Record(flat(cut_off=(1, 1)))
    record.run = runs.compose("experiment=toy_episodes", "tools.max_turn_tokens=4")
    advice = advise(record)
    assert "30 tokens, or at 4 in one reply" in advice.cause
    assert "tools.max_turn_tokens=8" in advice.overrides
