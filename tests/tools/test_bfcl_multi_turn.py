"""Our verdicts against those of BFCL's own checker, whose eval() gets only gold calls and the changes made here."""

import json
import random
import subprocess
import sys
from collections import Counter
from copy import deepcopy

import pytest

from grpo_recipes.backends.remote.own_code import OwnCode
from grpo_recipes.rewards.environment.bfcl_multi_turn import bfcl_module, package_folder
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox
from tests.support import models, runs
from tests.support.episodes import call, play, said

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(bfcl_package):
    return runs.compose("experiment=bfcl_multi_turn")


@pytest.fixture(scope="module")
def cases(run):
    collection = run.load_examples()
    assert not collection.dropped
    return {example.id: example for example in collection.examples}


def published(folder):
    files = (package_folder() / folder).glob("BFCL_v4_multi_turn_*.json")
    return {entry["id"]: entry for file in files for entry in map(json.loads, file.read_text().splitlines())}


def changed(value):
    if isinstance(value, bool | list):
        return not value if isinstance(value, bool) else [*value, *value[:1]]
    return value + 1 if isinstance(value, int | float) else f"{value}x"


def mutated(turns, kind, chance):
    turns = deepcopy(turns)
    number = chance.choice([n for n, calls in enumerate(turns) if calls])
    calls, place = turns[number], chance.randrange(len(turns[number]))
    name, arguments = calls[place]["name"], calls[place]["arguments"]
    match kind:
        case "dropped":
            del calls[place]
        case "repeated":
            calls.insert(place, calls[place])
        case "reversed":
            calls.reverse()
        case "moved":
            turns[number - 1].append(calls.pop(place))
        case "added":
            chance.choice(turns).append(chance.choice(calls))
        case "other value" if arguments:
            arguments[key] = changed(arguments[key := chance.choice(list(arguments))])
        case "less":
            calls[place]["arguments"] = dict(list(arguments.items())[:-1])
        case _:
            calls.insert(place, {"name": f"{name}_not", "arguments": arguments})
    return turns


def our_verdict(run, toolbox, example, turns):
    dialogue = Dialogue.begin(toolbox, run, example)
    for calls in turns:
        for reply in filter(None, ["\n".join(call(each["name"], **each["arguments"]) for each in calls), "Done."]):
            dialogue.add(dialogue.respond_to_text(reply))
    return dialogue.episode()


def their_verdict(entry, truth, texts):
    checker, executor = (
        bfcl_module(f"eval_checker.multi_turn_eval.multi_turn_{part}") for part in ("checker", "utils")
    )
    result = checker.multi_turn_checker([[calls] if calls else [] for calls in texts], truth, entry, "", "model")
    for name in [name for name in vars(executor) if name.endswith("_instance")]:
        delattr(executor, name)
    # Its classes have lists as defaults, through which one case would change the next.
    twitter = bfcl_module("eval_checker.multi_turn_eval.func_source_code.posting_api").TwitterAPI
    twitter.post_tweet.__defaults__ = ([], [])
    return result.get("error_type")


def test_our_verdicts_are_bfcls_on_all_gold_trajectories_and_on_mutated_ones(run, cases, monkeypatch):
    # Recording the state is most of an episode's time here, and no verdict depends on it.
    monkeypatch.setattr("grpo_recipes.tools.bfcl.Bfcl.state", property(lambda _: {}))
    entries, truths = published("data"), published("data/possible_answer")
    assert cases.keys() == entries.keys()
    assert len(cases) == 800
    scorer, toolbox, chance, found = run.build_scorer(), Toolbox(run.tools), random.Random(0), Counter()
    kinds = ["dropped", "repeated", "reversed", "moved", "added", "other value", "less", "unknown"]
    names = {
        None: None,
        "multi_turn:empty_turn_model_response": "no_call",
        "multi_turn:instance_state_mismatch": "wrong_state",
        "multi_turn:execution_response_mismatch": "missing_result",
    }
    for example in cases.values():
        gold, truth = example.answer["gold_calls"], truths[example.id]["ground_truth"]
        for kind in ("gold", chance.choice(kinds)):
            turns = gold if kind == "gold" else mutated(gold, kind, chance)
            texts = [[f"{each['name']}(**{each['arguments']!r})" for each in calls] for calls in turns]
            theirs = names[their_verdict(entries[example.id], truth, truth if kind == "gold" else texts)]
            ours = scorer.score(our_verdict(run, toolbox, example, turns), example).verdict
            assert (ours.correct, ours.mistake) == (theirs is None, theirs), (example.id, kind, texts)
            found[kind == "gold", theirs] += 1
    assert found[True, None] == 800
    assert all(found[False, mistake] > 50 for mistake in names.values())


def test_a_demonstration_is_the_episode_that_its_replies_make(run, cases):
    scorer = run.build_scorer()
    for example in [*list(cases.values())[::40], max(cases.values(), key=lambda case: len(case.demonstration))]:
        replies = [
            "".join(call(c["function"]["name"], **c["function"]["arguments"]) for c in m.get("tool_calls", ()))
            or m["content"]
            for m in example.demonstration
            if m["role"] == "assistant"
        ]
        whole, cut = (play(run, script, example) for script in (replies, replies[:-1]))
        given = [m for m in example.demonstration if m["role"] != "assistant"]
        assert [m for m in whole.messages if m["role"] != "assistant"] == given
        assert [scorer.score(each, example).verdict.mistake for each in (whole, cut)] == [None, "unfinished"]
    withheld = cases["multi_turn_miss_func_0"]
    assert "sort" not in [tool["name"] for tool in withheld.tools]
    assert [tool["name"] for tool in withheld.user_turns[2]["tools"]] == ["sort"]


def test_the_models_text_is_never_code(run, cases, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    example = next(
        case for case in cases.values() if {"MathAPI", "GorillaFileSystem"} <= {*case.answer["involved_classes"]}
    )
    replies = [call(code), call("echo", content=code), call("ls", **{f"a={code},b": 1}), call("_load_scenario")]
    episode = play(run, [*replies, call("power", base=9, exponent=10**10), "Done."], example)
    assert [use.failed for use in episode.calls] == [True, False, True, True, True]
    assert "at most" in said(episode)[-1]
    assert not run.build_scorer().score(episode, example).verdict.correct
    assert not (tmp_path / "made").exists()


def test_a_job_gets_the_parts_of_the_package_that_it_needs(run, cases, tmp_path):
    (own := OwnCode()).add_settings(run.to_settings()["tools"])
    for name, file in own.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(file.read_bytes())
    package = "bfcl_eval.eval_checker.multi_turn_eval"
    program = f"import {package}.multi_turn_checker as c, {package}.func_source_code.trading_bot; print(c.__file__)"
    assert str(tmp_path) in subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert not own.requirements


def test_both_stages_train_on_it_and_versions_of_one_case_stay_together(run, tmp_path, cli):
    words = [*models.WORDS[:7], '<tool_call>{"name":"pwd","arguments":{}}</tool_call>']
    models.make_model("llama", vocab_size=len(words), max_position_embeddings=8192).save_pretrained(tmp_path / "model")
    models.make_tokenizer(words=words).save_pretrained(tmp_path / "model")
    data = ["dataset=bfcl", "dataset.categories=[multi_turn_base,multi_turn_miss_func]", "dataset.train_size=6"]
    data += [f"model.id={tmp_path}/model", f"output_dir={tmp_path}/run", "batch.prompts_per_step=2", "eval.size=4"]
    cli(
        *("experiment=bfcl_multi_turn", *data, "prompt.tool_style=brief", "trainer.max_completion_length=600"),
        *("tools.max_turn_tokens=8", "sft.max_steps=1", "trainer.max_steps=1", "trainer.num_generations=2"),
    )
    folder = RunFolder(tmp_path / "run")
    trained, tested = ({r.example.id.rpartition("_")[2] for r in folder.read_split(s)} for s in ("train", "test"))
    assert len(tested) == 2
    assert not trained & tested
    assert folder.sft.read()
    assert folder.read_metrics()
    assert [part["name"] for part in folder.read_evaluation()["parts"]] == ["multi_turn_base", "multi_turn_miss_func"]
