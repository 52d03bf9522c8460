"""Runs the examples of the release's docs/extending.md as they are written there."""

import re
import shlex
from pathlib import Path

import pytest

from tests.release.support import assert_same_run, command, read_json, read_lines, upgraded
from tests.support import models

RELEASES = ["46a96bc"]
pytestmark = pytest.mark.slow

ADD = '<tool_call>{"name":"add","arguments":{"item":"pear","quantity":2}}</tool_call>'
# The page lists what a backend and an episode have, and shows no code for them.
BACKEND = """
from pathlib import Path

from grpo_recipes import Hardware
from tests.support.forking import run_ranks as torchrun


class Desk:
    def __init__(self, note: str):
        self.note = note

    def hardware(self, run):
        return Hardware(1)

    def describe(self, run):
        return f"{self.note}: {run.trainer['max_steps']} steps into {run.output_dir}"

    def launch(self, run):
        Path("launched").write_text(self.note)
        assert torchrun(1, "grpo_recipes.worker", run.output_dir, log=Path("desk.log")) == [0]
"""
EPISODE_REWARD = """
from grpo_recipes import Episode, Verdict


class Thrifty:
    def __init__(self, budget: float):
        self.budget = budget

    def __call__(self, completion, example):
        if not isinstance(completion, Episode):
            return None
        assert completion.ending in ("answered", "turn_limit", "length_limit")
        assert completion.seconds >= sum(call.seconds for call in completion.calls) >= 0
        assert completion.joules is None or completion.joules >= 0
        assert completion.tokens >= 0
        assert completion.turns == [message["role"] for message in completion.messages].count("assistant")
        spent = sum(call.price for call in completion.calls if call.name == "add" and not call.failed)
        return Verdict(False, credit=spent / self.budget, mistake="unpaid")
"""
SUMS = """
from grpo_recipes import Dropped, Example


def examples():
    yield from (Example(str(n), [{"role": "user", "content": f"{n} + 7"}], answer=str(n + 7)) for n in range(20))
    yield Dropped("20", "too hard")
    yield Dropped("21", "no answer", "line 22 has no answer")
"""


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", Path("extending.md").read_text(encoding="utf-8"), re.DOTALL)


def stand_in_for(name, words):
    """Puts a tiny model into the Hub's cache under a real model's name, so that no example has to be edited."""
    repository, commit = Path("hub", f"models--{name.replace('/', '--')}"), "c" * 40
    words = [*models.WORDS[:5], *words]
    models.make_model("llama", vocab_size=len(words), num_hidden_layers=1).save_pretrained(
        repository / "snapshots" / commit
    )
    models.make_tokenizer(words=words).save_pretrained(repository / "snapshots" / commit)
    write(repository / "refs/main", commit)


@pytest.fixture(autouse=True)
def files_of_the_page(copied_here):
    for block in blocks("python") + blocks("yaml"):
        if named := re.match(r"# (mine/\S+)", block):
            write(named[1], block)


def test_a_dataset_and_a_reward(cli):
    stand_in_for("HuggingFaceTB/SmolLM2-360M-Instruct", ["7", "8"])
    before = set(Path("runs").iterdir())
    (line,) = blocks("bash")
    cli(*shlex.split(line)[1:])
    (run,) = set(Path("runs").iterdir()) - before
    assert [line["step"] for line in read_lines(run / "metrics.jsonl") if "rewards/right/mean" in line] == [
        1,
        2,
        3,
        4,
        5,
    ]
    rows = read_lines(run / "data/train.jsonl") + read_lines(run / "data/test.jsonl")
    assert sorted(int(row["answer"]) for row in rows) == list(range(7, 507))

    write("completions.jsonl", '{"id": "5", "completion": " 12"}\n{"id": "5", "completion": "13"}\n')
    write("scores.jsonl", cli("score", "completions=completions.jsonl", *shlex.split(line)[1:]))
    assert [(row["correct"], row["reward"]) for row in read_lines("scores.jsonl")] == [(True, 1), (False, 0)]


def test_a_mapper_leaves_rows_out(cli):
    write("mine/few_sums.py", SUMS)
    write("mine/dataset/few_sums.yaml", "_target_: few_sums.examples\n")
    output = cli("data", "--config-dir", "mine", "dataset=few_sums")
    assert [text for text in ("kept 20", "1 too hard", "line 22 has no answer") if text not in output] == []


def test_a_tool_and_a_reward_that_reads_the_episode(cli):
    stand_in_for("example/shopper", [ADD])
    write("mine/thrift.py", EPISODE_REWARD)
    terms = "  right:\n    _target_: sums.is_right\n  thrifty:\n    _target_: thrift.Thrifty\n    budget: 0.002\n"
    write("mine/reward/thrift.yaml", f"terms:\n{terms}    slow: true\n")
    cli(
        *("--config-dir", "mine", "model.id=example/shopper", "dataset=sums", "reward=thrift", "tools=basket"),
        *("trainer.max_steps=1", "trainer.max_completion_length=48", "tools.max_turn_tokens=6", "tools.max_turns=3"),
        *("batch.prompts_per_step=4", "trainer.temperature=5", "eval.size=0", "output_dir=runs/shop"),
    )
    (tool,) = read_lines("runs/shop/data/train.jsonl")[0]["tools"]
    assert (tool["name"], tool["parameters"]["required"]) == ("add", ["item"])
    assert tool["description"].startswith("Put something in the basket")
    for line in read_lines("runs/shop/metrics.jsonl"):
        # Each call costs the whole budget, so the reward counts the calls.
        assert line["rewards/thrifty/mean"] == pytest.approx(line["tools/add/calls"])
        assert line["tools/add/calls"] > 0 == line["tools/add/failures"]


def test_a_backend_of_three_methods(cli, release):
    write("mine/desk.py", BACKEND)
    write("mine/backend/desk.yaml", "_target_: desk.Desk\nnote: under the desk\n")
    arguments = [*command("lora"), "backend=desk", "output_dir=runs/desk"]
    assert "under the desk: 4 steps into runs/desk" in cli(*arguments, "backend.dry_run=true")
    assert not Path("runs/desk").exists()
    cli(*arguments)
    assert Path("launched").read_text() == "under the desk"
    assert_same_run("runs/desk", release / "runs/lora")
    assert "Status: finished" in cli("status", "runs/desk")


def test_from_python(capsys):
    stand_in_for("HuggingFaceTB/SmolLM2-135M-Instruct", [ADD])
    (program,) = [block for block in blocks("python") if "compose(" in block]
    names = {}
    exec(upgraded(program), names)
    result, evaluation = names["result"], read_json("runs/one/eval.json")
    assert capsys.readouterr().out.endswith(f"finished {evaluation['gain']}\n")
    assert (result.folder, result.reason, result.evaluation) == (Path("runs/one").absolute(), None, evaluation)
    assert evaluation["gain"].keys() >= {"value", "low", "high", "p", "fixed", "broken", "format_only"}
    assert len(read_lines("runs/one/metrics.jsonl")) == read_json("runs/one/run.json")["max_steps"]
