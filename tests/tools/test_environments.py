"""Classes in TRL's form, the state that rewards see, and what a row says about its episode."""

import json
import pickle

import pytest

from grpo_recipes import Episode, InputError
from grpo_recipes.core.episode import Outcome
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.tools.dialogue import ScriptedModel
from grpo_recipes.tools.toolbox import Toolbox
from tests.support import models, runs
from tests.support.chat_server import serving
from tests.support.episodes import call, play, row, said

DOOR, TANK = (f"tools.use.{name.lower()}._target_=toy_environments.{name}" for name in ("Door", "Tank"))
LOOKS = "reward.terms.looks._target_=toy_environments.looks"


@pytest.fixture
def rows(tmp_path):
    return lambda *given: ["dataset=file", f"dataset.path={runs.write_jsonl(tmp_path / 'rows.jsonl', given)}"]


@pytest.mark.parametrize("target", ["Tank", "make_tank"])
def test_a_class_in_trls_form_gets_the_row_and_gives_the_reward(target):
    run = runs.compose(f"tools.use.tank._target_=toy_environments.{target}", "reward=environment")
    replies = [call("pour", litres=2) + call("look"), call("get_reward"), "Full."]
    episode = play(run, replies, example := row(litres=3))
    assert said(episode) == ["5", "[image left out] 5", "Error: there is no such tool. The tools are: look, pour."]
    assert (episode.initial_state["litres"], episode.state["litres"], episode.environment.litres) == (3, 5, 5)
    assert run.build_scorer().score(episode, example).total == 0.5
    pour = Toolbox(run.tools).equip(example).tools[1]
    described = [spec["description"] for spec in pour["parameters"]["properties"].values()]
    assert [pour["description"], *described] == [
        "Pour water in.",
        "How much, in litres.",
        "Whether the lid stays open.",
    ]
    with pytest.raises(InputError, match=r"tools.use.tank: reset failed .*'litres'"):
        play(run, [], row())


def test_a_row_always_draws_the_same_task_and_an_instance_is_reused_only_after_its_episode():
    run = runs.compose(DOOR, "reward=environment", LOOKS)
    model, scorer, examples = ScriptedModel(Toolbox(run.tools), run), run.build_scorer(), [row(1), row(1), row(2)]
    episodes = model.play([[call("look")] * count for count in range(3)], examples)
    first, same, other = (episode.outcome.observation for episode in episodes)
    assert first == same != other
    assert episodes[0].state["row"] == ["prompt"]
    assert "api_key" not in episodes[0].state
    assert episodes[0].state["corpus"] == "<too large to record>"
    stored = [Episode.restore(episode, json.loads(json.dumps(episode.details()))) for episode in episodes]
    for version in (episodes, stored, pickle.loads(pickle.dumps(episodes))):
        assert [score.total for score in scorer.score_all(version, examples)] == [0, 1.5, 3]
    kind, built = (kind := type(episodes[0].environment)), kind.built
    del episodes
    assert [episode.state["looks"] for episode in model.play([[]] * 3, examples)] == [0] * 3
    assert kind.built == built


def test_a_column_chooses_the_environment_and_a_row_may_bring_its_tools(rows):
    worded = {"name": "pour", "description": "Fill it up."}
    given = [
        {"environment": "door"},
        {"environment": "tank", "prompt": [{"role": "user", "content": "Fill it."}], "litres": 1},
        {"environment": "tank", "prompt": "Fill it.", "litres": 2, "tools": ["look", worded]},
    ]
    settings = [DOOR, TANK, "tools=think", "reward=environment"]
    door, tank, own = (run := runs.compose(*settings, *rows(*given))).load_examples().examples
    names = [[tool["name"] for tool in example.tools] for example in (door, tank, own)]
    assert names == [["think", "look"], ["think", "look", "pour"], ["look", "pour"]]
    assert [tool["description"] for tool in own.tools] == ["Look at the gauge.", "Fill it up."]
    assert [said(play(run, [call("look")], each))[0][-3:] for each in (door, tank)] == ["yes", "] 1"]
    assert "no such tool" in said(play(run, [call("think", thought="?")], own))[0]
    assert not play(run, [], tank).state["given"]
    for bad, message in [
        ({"environment": "tnak"}, "Did you mean tank"),
        ({"prompt": "Go."}, "two tools are called look"),
        ({"environment": "door", "tools": ["pour"]}, "nothing under tools.use runs pour"),
    ]:
        with pytest.raises(InputError, match=message):
            runs.compose(*settings, *rows(bad)).load_examples()


def test_a_row_with_an_answer_may_name_its_tools(rows):
    given = rows({"question": "6 * 7?", "answer": "42", "tools": "calculator"})
    (example,) = runs.compose("tools=[calculator,think]", "reward=orchestrator", *given).load_examples().examples
    assert example.answer == "42"
    assert [tool["name"] for tool in example.tools] == ["calculator"]


@pytest.mark.parametrize(
    ("expected", "reply", "mistake"),
    [
        ({"litres": 5}, call("pour", litres=2), None),
        ('{"litres": 5.0, "lid": "shut", "given": false}', call("pour", litres=2), None),
        ({"litres": 5}, call("pour", litres=2, opens=True), "wrong_state"),
        ({"litres": 5, "lid": None}, call("pour", litres=2), "wrong_state"),
        ({"litres": 5}, "It holds 5 litres.", "nothing_changed"),
    ],
)
def test_the_final_state_is_judged_with_all_that_should_not_have_changed(rows, expected, reply, mistake):
    run = runs.compose(TANK, "reward=state", *rows({"prompt": "Make it 5.", "litres": 3, "expected_state": expected}))
    (example,) = run.load_examples().examples
    verdict = run.build_scorer().score(play(run, [reply], example), example).verdict
    assert (verdict.correct, verdict.mistake) == (not mistake, mistake)


def test_an_episode_whose_environment_was_lost_is_not_scored():
    scorer = runs.compose(DOOR, "reward=environment").build_scorer()
    episodes = [Episode("", outcome=Outcome(problem="tools.use.door: away")), Episode("", outcome=Outcome(reward=1))]
    assert [(s.total, s.problem) for s in scorer.score_all(episodes, [row()] * 2)] == [
        (None, "tools.use.door: away"),
        (1, None),
    ]


def test_scripted_turns_follow_each_answer_also_behind_a_server(rows, cli, tmp_path):
    turns = ["Again.", {"role": "user", "content": "Now look.", "tools": ["look"]}]
    given = rows({"id": "a", "prompt": "Pour.", "litres": 0, "user_turns": turns, "expected_state": {"litres": 3}})
    settings = [TANK, "reward=state", "tools.max_turns=2", *given]
    (example,) = (run := runs.compose(*settings)).load_examples().examples
    pour = call("pour", litres=1)
    episode = play(run, [pour + call("look"), "One.", pour, "Two.", pour + call("look"), "Three."], example)
    assert (episode, episode.ending, [use.user_turn for use in episode.calls]) == (
        "Three.",
        "answered",
        [0, 0, 1, 2, 2],
    )
    assert "no such tool" in said(episode)[1]
    assert said(episode)[-1].endswith("3")
    assert said(episode, "user")[0] == "Again."
    assert '{"name": "look"' in said(episode, "user")[1]

    replies = [{"id": "a", "completion": [pour, "One."] * count} for count in (3, 2)]
    scores = cli("score", *settings, f"completions={runs.write_jsonl(tmp_path / 'replies.jsonl', replies)}")
    assert [json.loads(line)["correct"] for line in scores.splitlines()] == [True, False]

    def answer(request):
        made = {"id": "c", "type": "function", "function": {"name": "pour", "arguments": '{"litres": 1}'}}
        return {"content": "Done."} if request["messages"][-1]["role"] == "tool" else {"tool_calls": [made]}

    with serving(answer) as server:
        assert "100.0%" in cli("eval", server.setting, *settings, "eval.size=1", f"output_dir={tmp_path}/served")
    assert [len(request["tools"]) for request in server.requests] == [1, 1, 1, 1, 2, 2]
    assert "litres: 0 → 3" in RunFolder(tmp_path / "served").report.read_text()


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ([TANK, "reward=environment"], {"prompt": "Go."}, "missing 1 required positional argument: 'litres'"),
        ([TANK, "reward=environment"], {"litres": 1}, "has no prompt"),
        (["tools=look", "reward=environment"], {"prompt": "Go."}, "needs a class with `get_reward`"),
        (["tools=look", "reward=state"], {"prompt": "Go.", "expected_state": {"a": 1}}, "no tool has a state"),
        ([TANK, "reward=state"], {"prompt": "Go.", "litres": 1, "expected_state": {"litres": 1}}, "empty completion"),
        ([], {"question": "Go.", "answer": "yes", "user_turns": ["On."]}, "only an episode can use"),
    ],
)
def test_check_finds_what_would_fail_later(cli, toy, rows, settings, given, message):
    data = rows(*(given | {"id": number} for number in range(4)))
    assert message in cli("check", *toy, *data, *settings, "eval.size=0", status=2)


def test_check_finds_one_row_without_a_prompt_among_others(cli, toy, rows):
    data = rows(*({"id": number, "prompt": "Go." * (number != 1), "litres": number} for number in range(4)))
    assert "1 has no prompt" in cli("check", *toy, *data, TANK, "reward=environment", "eval.size=0", status=2)


def test_check_says_that_an_environment_gets_a_tables_numbers_as_text(cli, toy, tmp_path):
    (table := tmp_path / "rows.csv").write_text("id,prompt,litres\n" + "".join(f"{n},Go.,{n}\n" for n in range(4)))
    plan = cli("check", *toy, "dataset=file", f"dataset.path={table}", TANK, "reward=environment", "eval.size=0")
    assert "litres only for the environment and the rewards" in plan
    assert "the values of litres as text" in plan


@pytest.mark.parametrize(("expected", "warns"), [("6", True), (6, False), (6.5, False), ("full", False)])
def test_check_says_that_an_expected_number_is_written_as_text(cli, toy, rows, expected, warns):
    data = rows(*({"prompt": f"Go {n}.", "litres": n, "expected_state": {"litres": expected}} for n in range(4)))
    plan = cli("check", *toy, *data, TANK, "reward=state", "eval.size=0")
    assert ("for litres, where the state has" in plan) == warns


@pytest.mark.slow
def test_it_trains_without_rows_stops_while_its_environment_is_down_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_OUTAGE", str(outage := tmp_path / "outage"))
    monkeypatch.setenv("TOY_RESETS", str(resets := tmp_path / "resets"))
    settings = [
        *(f"model.id={models.write_caller(tmp_path / 'model')}", "experiment=toy", "dataset=episodes", "strategy=full"),
        *("reward=environment", "tools.use.door._target_=toy_environments.Fragile", "tools.max_turns=3", LOOKS),
        *("reward.terms.outage._target_=toy_environments.breaks_the_door", "trainer.max_completion_length=30"),
    ]
    settings += ["reward.terms.looks.weight=0", "trainer.activation_checkpointing=false", "trainer.max_steps=9"]
    stopped = runs.train(*settings, f"output_dir={tmp_path}/run", status="stopped").read_state()
    assert "an environment that keeps failing" in stopped["reason"]
    assert "the door is away" in stopped["reason"]
    assert stopped["checkpoint"] == 2
    outage.unlink()
    monkeypatch.setenv("TOY_MENDED", "1")
    whole = runs.train(*settings, f"output_dir={tmp_path}/run")
    resets.unlink()
    unbroken = runs.train(*settings, f"output_dir={tmp_path}/unbroken", "trainer.max_steps=4")
    # Four steps of 16 episodes, two evaluations of 15, and the rows that the checks try.
    assert 0 <= len(resets.read_text()) - (4 * 16 + 2 * 15) < 32
    steps, evaluation, sample = whole.read_metrics(), whole.read_evaluation(), whole.read_samples()[0]
    assert [step["grad_norm"] for step in steps[:4]] == [step["grad_norm"] for step in unbroken.read_metrics()]
    # The samples show the learning. A model this small calls without end when it takes its likeliest token.
    assert sum(step["reward"] for step in steps[-3:]) > sum(step["reward"] for step in steps[:3]) + 0.4
    assert evaluation["conversations"] == 15
    assert evaluation["gain"]["of_reward"]
    assert "tools/get_reward/calls" not in steps[0]
    before, after = (sample[side]["episode"]["outcome"] for side in ("before", "after"))
    assert before["observation"] == after["observation"]
    page = whole.report.read_text()
    assert all(text in page for text in ("State before", "State after", before["observation"]))
    assert "not-for-the-report" not in page + whole.samples.read_text()


def test_a_gold_episode_with_an_observation_and_turns_is_what_a_rollout_would_be(rows, downloads):
    from transformers import AutoTokenizer

    from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
    from grpo_recipes.core.example import RenderedExample
    from grpo_recipes.engine.episodes import EpisodeRunner, Turn
    from grpo_recipes.training.gold import IGNORED, GoldAnswers

    shown = [("assistant", call("look")), ("tool", "yes"), ("assistant", "A."), ("user", "On."), ("assistant", "B.")]
    given = {"prompt": "Go.", "user_turns": ["On."], "demonstration": [{"role": r, "content": c} for r, c in shown]}
    run = runs.compose("model=smollm2_135m", "reward.call_syntax=hermes", DOOR, "reward=environment", *rows(given))
    tokenizer, (example,) = AutoTokenizer.from_pretrained(run.model.id), run.load_examples().examples
    rendered = [RenderedExample(example, PromptRenderer(tokenizer, run, tools_text(run, [])).render(example))]
    replies = iter(encode_prompts(tokenizer, [f"{text}<|im_end|>" for role, text in shown if role == "assistant"]))
    (rollout,) = EpisodeRunner(run, tokenizer, [tokenizer.eos_token_id]).roll_out(
        rendered, [[0]], lambda *_: Turn([next(replies)], None, None, 0, None)
    )
    taught = GoldAnswers(run, rendered, tokenizer).row(0)
    assert taught.tokens.tolist() == rollout.prompt_tokens + rollout.tokens
    assert (taught.labels[len(rollout.prompt_tokens) :] != IGNORED).tolist() == rollout.mask
    text = tokenizer.decode(taught.tokens)
    assert f"Go.{rollout.episode.outcome.observation}<|im_end|>" in text
    assert text.endswith("A.<|im_end|>\n<|im_start|>user\nOn.<|im_end|>\n<|im_start|>assistant\nB.<|im_end|>")
