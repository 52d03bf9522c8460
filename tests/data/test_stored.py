"""`dataset=file` reads back what a run has stored."""

import dataclasses
import json
import sys

import pytest

from grpo_recipes import InputError, compose
from grpo_recipes.core.example import Example, RenderedExample, example_json
from grpo_recipes.store.folder import RunFolder
from tests.data.test_cases import CASES
from tests.support.formats import CALL, REQUEST, TOOL
from tests.support.runs import write_jsonl

USER = {"role": "user", "content": REQUEST}
ORDERS = f"tools.use.mcp.command=[{sys.executable},-m,grpo_recipes.tools.orders_server]"


def store(path, examples):
    folder = RunFolder(path)
    folder.data.mkdir(parents=True)
    folder.write_split("test", [RenderedExample(example, "The rendered prompt of a model.") for example in examples])
    return folder


def read(path, *settings):
    return compose("dataset=file", f"dataset.path={path}", *settings).load_examples()


@pytest.mark.parametrize(
    ("dataset", "rest"),
    [
        (["dataset=builtin"], []),
        (["dataset=generated", "dataset.task=extraction"], ["reward=extraction"]),
        (["dataset=generated", "dataset.task=schema"], ["reward=schema"]),
        (["dataset=generated", "dataset.task=calculation"], ["reward=math"]),
        (["dataset=file", f"dataset.path={CASES}/bird-evidence/dev.json"], ["reward=sql"]),
        (["dataset=file", f"dataset.path={CASES}/pydantic-ai-messages.jsonl"], []),
        (["dataset=generated", "dataset.task=calculation"], ["reward=math", "tools=calculator"]),
        pytest.param([], ["experiment=environment_cpu", ORDERS], marks=pytest.mark.slow),
    ],
)
def test_a_split_of_every_task_comes_back_as_it_was(tmp_path, dataset, rest):
    examples = compose(*dataset, *rest).load_examples().examples[:20]
    found = read(store(tmp_path, examples).split("test"), *rest)
    assert (found.examples, found.dropped, found.warnings) == (examples, [], [])


def test_what_the_verb_data_prints_comes_back_too(tmp_path):
    examples = compose("dataset=generated", "dataset.task=calculation", "reward=math").load_examples().examples[:5]
    assert read(write_jsonl(tmp_path / "rows.jsonl", map(example_json, examples)), "reward=math").examples == examples


def test_a_line_that_was_edited_into_another_shape_is_bad(tmp_path):
    line = example_json(Example("a", [USER], [{"description": "No name."}], [CALL])) | {"prompt": "Text."}
    with pytest.raises(InputError, match=r"not as a run stores it \(tools\.0\.name"):
        read(write_jsonl(tmp_path / "rows.jsonl", [line]))


def test_the_correct_transcripts_of_a_run_are_conversations(tmp_path):
    example = Example("a", [USER], [TOOL], "sent")
    folder = store(tmp_path, [example, dataclasses.replace(example, id="b")])
    messages = [
        {"role": "assistant", "content": f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"},
        {"role": "tool", "content": "ok"},
        {"role": "assistant", "content": "It is sent."},
    ]
    episode = {"messages": messages, "outcome": {"observation": " It is Monday."}}
    samples = [
        {"id": name, "split": "test", "prompt": "Text.", "answer": "sent", "before": None}
        | {"after": {"completion": "It is sent.", "correct": name == "a", "episode": episode}}
        for name in "ab"
    ]
    found = read(write_jsonl(folder.samples, samples))
    call, reply = found.examples
    assert (call.messages[0]["content"], call.tools, call.answer) == (f"{REQUEST} It is Monday.", [TOOL], [CALL])
    assert reply.demonstration == messages[-1:]
    assert [row.id for row in found.dropped] == ["b"]
    folder.split("test").unlink()
    with pytest.raises(InputError, match="need its examples"):
        read(folder.samples)


@pytest.mark.slow
def test_a_real_run_is_read_back(finished):
    folder = finished()
    for split in ("train", "test"):
        assert read(folder.split(split)).examples == [row.example for row in folder.read_split(split)]
