"""What eval.json, the terminal and the report say of scripted answers to tool-calling rows."""

import pytest
import wandb
import yaml

from grpo_recipes import Example, compose
from grpo_recipes.chat.families import write_calls
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.evaluator import Completion, Evaluator
from grpo_recipes.evaluation.parts import divide
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.wording import notes
from grpo_recipes.rewards.shortcuts import DECLINE
from grpo_recipes.store.files import read_json, write_json
from grpo_recipes.store.status import Status
from grpo_recipes.worker import wandb_content
from grpo_recipes.worker.tracking import tracking
from tests.support import runs
from tests.worker.test_wandb import logged

pytestmark = pytest.mark.slow
MARKUP = "<img src=x>"


def call(name, city):
    return {"name": name, "arguments": {"city": city}}


def row(name, calls):
    tools = [{"name": tool, "parameters": {}} for tool in ("weather", MARKUP)]
    return RenderedExample(Example(name, [{"role": "user", "content": name}], tools, calls), name)


class Scripted:
    def __init__(self, reply):
        self.reply = reply

    def prompt_lengths(self, rows):
        return [1] * len(rows)

    def complete(self, rows):
        return [Completion(self.reply(each.example), False) for each in rows]

    def sample(self, rows):
        """One try in four is right."""
        return [Completion("?" if n % 4 else gold(each.example), False) for n, each in enumerate(rows)]


def gold(example):
    return write_calls(example.answer, "tagged") if example.answer else DECLINE


def untrained(example):
    return f"Sure: {gold(example)}" if example.id.startswith("parallel") else DECLINE


def always_calls(example):
    return write_calls(example.answer or [call("weather", "Rome")], "tagged")


@pytest.fixture
def evaluated(finished, tmp_path):
    """Training has taught the calls, and made the model call also where it should not."""
    run = compose("dataset=builtin", "eval.samples=4", f"output_dir={tmp_path}/run")
    folder = run.folder
    state = read_json(finished().state)
    state["data"]["rows"] = {"test": 50, "validation": 1, "train": 1}
    write_json(folder.state, state)
    folder.config.write_text(yaml.safe_dump(run.to_settings()))
    test = [row(f"simple_python_{n}", [call("weather", f"c{n}")]) for n in range(30)]
    test += [row(f"parallel_{n}", [call(MARKUP, f"a{n}"), call(MARKUP, f"b{n}")]) for n in range(12)]
    folder.write_split("test", test + [row(f"irrelevance_{n}", []) for n in range(8)])
    folder.write_split("validation", [row("v", [])])
    folder.write_split("train", [row("t", [call("weather", "Oslo")])])
    evaluator = Evaluator(run, run.build_scorer())
    write_results(evaluator, *(evaluator.answer(Scripted(s), evaluator.rows, 4) for s in (untrained, always_calls)))
    return folder


def test_wandb_gets_every_part_in_a_table_and_the_broad_ones_as_figures(evaluated, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("WANDB_DATA_DIR", str(evaluated.wandb))
    run = compose("dataset=builtin", "wandb.mode=offline", "wandb.log_text=true", f"output_dir={evaluated.path}")
    with tracking(run, Status(evaluated)):
        pass
    wandb.teardown()
    table = read_json(next(evaluated.wandb.glob("offline-run-*/files/media/table/parts*")))
    assert ["calls", "none", 8, 8, 0] in table["data"]
    assert ["tool", "weather", 30, 0, 30] in table["data"]
    (log,) = logged(evaluated)
    assert log.summary["test/parts/category/irrelevance/after/accuracy"] == 0
    assert not any("weather" in name for name in log.summary)


def test_without_log_text_wandb_gets_no_name_that_comes_from_the_rows(evaluated):
    run = compose("dataset=builtin", f"output_dir={evaluated.path}")
    summary = wandb_content.summary_of(run)
    assert summary["test/parts/calls/none/before/correct"] == 8
    assert "weather" not in repr([wandb_content.tables_of(run), summary])


def test_eval_json_has_each_part_each_term_and_the_best_constant_reply(evaluated):
    evaluation = evaluated.read_evaluation()
    counts = {
        (p["by"], p["name"]): (p["n"], p["before"]["correct"], p["after"]["correct"]) for p in evaluation["parts"]
    }
    one, several, none = (30, 0, 30), (12, 0, 12), (8, 8, 0)
    assert counts == {
        ("calls", "one"): one,
        ("calls", "several"): several,
        ("calls", "none"): none,
        ("category", "simple_python"): one,
        ("category", "parallel"): several,
        ("category", "irrelevance"): none,
        ("tools", "seen"): one,
        ("tools", "unseen"): several,
        ("tool", "weather"): one,
        ("tool", MARKUP): several,
    }
    assert evaluation["constant"] == {"completion": DECLINE, "correct": 8, "accuracy": 0.16}
    assert evaluation["after"]["rewards"]["tool_call_reward"] == 42 / 50
    assert evaluation["gain"]["format_only"] == pytest.approx(12 / 50)
    assert evaluation["validation"]["gain"]["value"] == -1
    assert evaluation["after"]["pass_at"]["4"] == 1
    assert 0.25 <= evaluation["after"]["pass_at"]["1"] < 0.4


def test_a_part_that_got_worse_is_said_first(evaluated, cli, open_page):
    lines = cli("status", evaluated.path).splitlines()
    headline = next(number for number, line in enumerate(lines) if line.startswith("The model improved"))
    assert lines[headline + 1].startswith("  Got worse: the choice not to call, from 8 of 8 to 0 of 8")
    page = open_page(evaluated.report)
    assert "not to call" in page.inner_text("h1 + .loss")
    assert "not to call" in page.locator(".parts tr").nth(1).inner_text()
    assert f"the tool {MARKUP}" in page.inner_text(".parts")
    assert not page.locator("img").count()
    assert "16.0%" in page.locator(".figures .card", has_text="Best constant reply").inner_text()
    assert "0.84" in page.inner_text("#rewards")
    assert "pass@4" in page.inner_text("#pass_at")


def test_calls_and_replies_are_reported_apart(evaluated):
    assert notes(evaluated.read_evaluation())[:2] == [
        "Calls: 42 of 42 right (100.0%), from 0 (0.0%).",
        "The choice not to call: 0 of 8 right (0.0%), from 8 (100.0%). This figure does not judge a reply's words.",
    ]


def test_a_mix_is_divided_by_its_parts():
    run = compose("dataset=mix", "dataset.parts.sums=generated", "dataset.parts.calls=builtin")
    examples = [Example("sums/1", [], answer="2"), Example("calls/1", [], answer=[call("f", "a")])]
    assert divide(run, examples, set())["dataset", "sums"] == [0]


def test_the_first_releases_verdict_on_one_conversation_is_corrected(finished, copy_of, cli):
    folder = copy_of(finished())
    write_json(folder.evaluation, {k: v for k, v in read_json(folder.evaluation).items() if k != "conversations"})
    assert "The model improved" in cli("status", folder.path)
    runs.join_conversations(folder)
    assert "cannot tell whether the model changed" in (said := cli("status", folder.path))
    assert "15 held-out rows of 1 conversation " in said


def test_sampling_for_pass_at_k_leaves_the_training_as_it_was(finished):
    plain, sampled = finished(), finished("eval.samples=6")
    assert runs.untimed_metrics(sampled) == runs.untimed_metrics(plain)
    before, after = (sampled.read_evaluation()[side]["pass_at"] for side in ("before", "after"))
    assert list(before) == ["1", "2", "4", "6"]
    assert 0 < before["1"] < before["6"]
    assert before["1"] < after["1"]
