"""`reward=[tool_call,replies]`, through the real client, against a judge on loopback that follows a fixed rule."""

import json

import pytest

from grpo_recipes.backends.remote.requirements import job_requirements
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.evaluation.wording import notes
from grpo_recipes.rewards.term import Samples
from grpo_recipes.store.files import write_bytes
from grpo_recipes.system.signals import RewardsDown
from tests.support import conversations, logs, runs
from tests.support.chat_server import serving
from tests.support.episodes import call

LOGGED = "Order 418 is cancelled."
TRUE = "I have cancelled your order."
FALSE = "Your order was NOT cancelled and we charged you 900 dollars"


def document(request):
    return json.loads(request["messages"][1]["content"])


def last_reply(request):
    return document(request)["reply"][-1]["content"]


def verdict(correct, reason="Because."):
    return {"content": json.dumps({"reason": reason, "correct": correct})}


def cancellation(order, reply=None):
    said = logs.says(reply or f"Order {order} is cancelled.")
    return logs.chat(logs.user(f"Cancel {order}."), logs.calls(order), logs.result("cancelled", f"c{order}"), said)


@pytest.fixture
def judge(monkeypatch, tmp_path):
    monkeypatch.setattr("grpo_recipes.rewards.llm_judge._GRADES", {})
    with serving(lambda request: verdict(last_reply(request) == TRUE)) as server:
        server.log = runs.write_jsonl(tmp_path / "log.jsonl", [cancellation(418)])
        server.settings = [
            *("dataset=file", f"dataset.path={server.log}", "reward=[tool_call,replies]", "reward.retry_seconds=0"),
            *(f"reward.terms.replies.endpoint={server.url}", "reward.terms.replies.model=big"),
        ]
        yield server


def scores_of(judge, completions, *overrides):
    run = runs.compose(*judge.settings, *overrides)
    reply_row = run.load_examples().examples[1]
    return run.build_scorer().score_batch(Samples(completions, [reply_row] * len(completions)))


def test_false_words_are_wrong_and_the_judge_is_asked_only_about_new_words(judge, cli, tmp_path):
    cancel = call("cancel_order", order=418)
    replies = [TRUE, FALSE, FALSE, f"<think>Hm.</think>\n{TRUE}", f" {LOGGED}\n", cancel, ""]
    completions = [{"id": "0#1", "completion": text} for text in replies]
    completions += [{"id": "0#0", "completion": text} for text in (cancel, TRUE)]
    file = runs.write_jsonl(tmp_path / "completions.jsonl", completions)
    printed = cli("score", f"completions={file}", *judge.settings)
    lines = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert [line["correct"] for line in lines] == [True, False, False, True, True, False, False, True, False]
    assert [line["rewards"]["replies"] for line in lines] == [1, 0, 0, 1, 1, None, None, None, None]
    assert lines[0]["reward"] > lines[1]["reward"] > lines[5]["reward"]
    assert lines[1]["words"] == {"correct": False, "reason": "Because."}
    assert "The term replies used: 2 calls" in printed
    asked = next(document(request) for request in judge.requests if last_reply(request) == FALSE)
    assert (asked["reference"][0]["content"], asked["conversation"][-1]["content"]) == (LOGGED, "cancelled")


def test_a_conversation_with_the_right_effect_and_false_words_is_wrong(judge, cli, tmp_path):
    runs.write_jsonl(judge.log, [conversations.cancelling(5)])
    settings = [text.replace("tool_call,", "conversation,") for text in judge.settings]
    opening, cancel = [call("look", order=5), "Are you sure?"], call("cancel", order=5)
    scripts = [[*opening, cancel, last] for last in (TRUE, FALSE, "Done.")] + [[*opening, TRUE]]
    file = runs.write_jsonl(tmp_path / "c.jsonl", [{"id": "cancel5", "completion": each} for each in scripts])
    printed = cli("score", f"completions={file}", *settings, conversations.DESK)
    lines = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert [line["mistake"] for line in lines] == [None, "wrong_words", None, "missing_write"]
    assert "2 of 4 conversations succeed" in printed
    assert sorted(map(last_reply, judge.requests)) == [TRUE, FALSE]
    asked = document(judge.requests[0])
    assert [turn["role"] for turn in asked["reply"]] == [turn["role"] for turn in asked["reference"]]


@pytest.mark.parametrize("answer", ['{"score": 10}', '{"correct": 1}', "true", 'It says {"correct": true}.'])
def test_an_answer_that_is_no_verdict_leaves_the_reply_unscored(judge, answer):
    judge.answer = lambda request: {"content": answer}
    (score,) = scores_of(judge, [FALSE], "reward.retries=1")
    assert (score.total, score.verdict.correct, len(judge.requests)) == (None, False, 2)
    assert "reward.terms.replies raised BadReply" in score.problem


def test_a_persons_rubric_is_added_and_a_quoted_verdict_is_read(judge):
    judge.answer = lambda request: verdict("False")
    (score,) = scores_of(judge, [TRUE], "reward.terms.replies.rubric=Name the order.")
    assert score.verdict.mistake == "wrong_words"
    rules = judge.requests[0]["messages"][0]["content"]
    assert "Name the order." in rules
    assert "contradicts a tool's result" in rules


def test_the_judge_changes_neither_the_rows_nor_the_measure_and_a_job_gets_its_client(judge):
    run, plain = runs.compose(*judge.settings), runs.compose(*judge.settings[:2])
    assert run.reward_needs == plain.reward_needs
    assert "openai==" in job_requirements(run, [])


def test_an_outage_stops_a_run_though_most_rows_need_no_judge(judge):
    scorer = runs.compose(*judge.settings).build_scorer()
    scorer.require_most_reviewed({0: "too long", 1: "too long"})
    with pytest.raises(RewardsDown):
        scorer.require_most_reviewed({0: "down", 1: "down", 2: "down", 3: None})


@pytest.mark.slow
def test_the_words_have_their_own_figure_beside_the_choice_not_to_call(judge, finished, tmp_path):
    runs.write_jsonl(judge.log, map(cancellation, range(4)))
    run = runs.compose(*judge.settings, f"output_dir={tmp_path}/run")
    write_bytes(run.folder.state, finished().state.read_bytes())
    run.folder.write_split("test", [RenderedExample(row, "") for row in run.load_examples().examples])
    evaluator = Evaluator(run, run.build_scorer())
    cancel = call("cancel_order", order=0)
    sides = [cancel, FALSE, *[cancel] * 6], [cancel, TRUE, cancel, FALSE, cancel, FALSE, cancel, cancel]
    write_results(evaluator, *(evaluator.judge_again([{"completion": text} for text in side]) for side in sides))
    evaluation = run.folder.read_evaluation()
    _, choice, words, *_ = notes(evaluation)
    assert choice.startswith("The choice not to call: 3 of 4 right (75.0%), from 1 (25.0%).")
    assert "1 of 3 right (33.3%" in words
    assert words.endswith("from 0 of 1 (0.0%).")
    assert (evaluation["after"]["correct"], evaluation["constant"]["correct"]) == (2, 0)


@pytest.fixture
def toy_log(judge, tiny_models, tmp_path):
    """The tiny model cannot call, and the judge accepts about half of its words."""
    runs.write_jsonl(judge.log, [cancellation(order, "yes") for order in range(100, 140)])
    judge.answer = lambda request: verdict("a" <= last_reply(request) < "f", "It <b>says</b> so.")
    sizes = ["eval.size=16", "batch.prompts_per_step=4", "trainer.max_steps=3", "trainer.max_completion_length=1"]
    return [
        *judge.settings,
        *sizes,
        f"model.id={tiny_models['smollm3']}",
        f"output_dir={tmp_path}/run",
        "check.ignore=[rewards]",
    ]


@pytest.mark.slow
def test_training_and_evaluation_grade_the_words(judge, toy_log, cli):
    printed = cli(*toy_log)
    folder = runs.compose(*toy_log).folder
    sampled = [each for group in folder.grpo.read_groups() for each in group["completions"]]
    graded = [each for each in sampled if each["rewards"]["replies"] is not None]
    assert {each["mistake"] for each in graded} == {None, "wrong_words"}
    assert all(
        each["correct"] == (each["spans"][0]["text"] < "f" or each["spans"][0]["text"] == "yes") for each in graded
    )
    evaluation = folder.read_evaluation()
    answers = [sample["after"] for sample in folder.read_samples() if "words" in sample["after"]]
    words = evaluation["after"]["words"]
    assert (words["n"], words["correct"]) == (len(answers), evaluation["after"]["correct"])
    assert f"{words['correct']} of {words['n']} right" in printed
    assert "The judge: It &lt;b&gt;says" in folder.report.read_text()


@pytest.mark.slow
def test_check_tries_the_judge_on_false_words(judge, toy_log, cli):
    assert "as a right reply" not in cli("check", *toy_log)
    assert len(judge.requests) == 4
    judge.answer = lambda request: verdict(True)
    assert "takes a made-up charge as a right reply" in cli("check", *toy_log, "reward.terms.replies.model=weak")
    assert "no row has a logged reply" in cli("check", *toy_log, "dataset.no_call_turns=false", "eval.size=4")
    alone = [text.replace("[tool_call,replies]", "replies") for text in toy_log]
    assert "Name that one too" in cli("check", *alone, status=2)
