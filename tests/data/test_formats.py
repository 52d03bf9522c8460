import json

import pytest

from grpo_recipes import InputError, compose
from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.data.prepare import prepare_data
from grpo_recipes.rewards.shortcuts import gold_completion
from tests.support.formats import CALL, REQUEST, ROWS, TOOL
from tests.support.models import make_tokenizer
from tests.support.runs import write_jsonl


@pytest.fixture
def load(tmp_path):
    def read(rows, *overrides):
        path = write_jsonl(tmp_path / "rows.jsonl", rows)
        return compose("dataset=file", f"dataset.path={path}", *overrides).load_examples()

    return read


@pytest.mark.parametrize(
    ("dataset", "path", "overrides", "kept", "dropped"),
    [
        ("file", "xlam/first_1200.jsonl", [], 1200, 0),
        ("file", "xlam/multi_call_500.json", [], 500, 0),
        ("toucan", "toucan/rows.jsonl", [], 13, 9),
        ("file", "toucan/rows.jsonl", ["dataset.no_call_turns=true"], 18, 4),
        ("file", "openai_chat/drone_training.jsonl", [], 87, 0),
        ("file", "sharegpt/glaive_toolcall_en_demo.json", [], 559, 398),
        ("bfcl", "bfcl", [], 840, 0),
        ("bfcl", "bfcl", ["dataset.categories=[irrelevance]"], 240, 0),
        ("file", "bfcl/BFCL_v4_parallel.json", [], 200, 0),
    ],
)
def test_the_public_files_load_and_every_gold_answer_is_correct(shared_data, dataset, path, overrides, kept, dropped):
    run = compose(f"dataset={dataset}", f"dataset.path={shared_data / path}", *overrides)
    collection, scorer = run.load_examples(), run.build_scorer()
    assert (len(collection.examples), len(collection.dropped)) == (kept, dropped)
    assert [
        row.id
        for row in collection.examples
        if not scorer.score(gold_completion(scorer, row, run.reward.call_syntax), row).verdict.correct
    ] == []
    assert "tool_declare" not in str([row.messages for row in collection.examples])


@pytest.mark.parametrize("name", ROWS)
def test_every_format_gives_the_same_example(load, name):
    (example,) = load([ROWS[name]]).examples
    assert (example.messages, example.tools, example.answer) == ([{"role": "user", "content": REQUEST}], [TOOL], [CALL])
    assert example.id == ("0" if name in ("xlam", "target", "trl") else "0#0")


@pytest.mark.parametrize(("config", "form"), [("Qwen3", "toucan"), ("Kimi-K2", "toucan"), ("SFT", "toucan_sft")])
def test_toucan_is_streamed_from_a_repository_with_configs(tmp_path, monkeypatch, config, form):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo/README.md").write_text(f"---\nconfigs:\n- {{config_name: {config}, data_files: rows.jsonl}}\n---")
    write_jsonl(tmp_path / "repo/rows.jsonl", [ROWS[form]] * 5)
    settings = [f"dataset.hub_id={tmp_path}/repo", f"dataset.config={config}", "dataset.max_rows=3"]
    collection = compose("dataset=toucan", *settings).load_examples()
    assert [row.answer for row in collection.examples] == [[CALL]] * 3
    assert "first 3 rows" in collection.notes[0]


def conversation(request):
    second = {"name": "ship", "arguments": {"zip": "NA"}}
    messages = [
        {"role": "user", "content": request},
        {"role": "assistant", "tool_calls": [CALL, second]},
        {"role": "tool", "content": "first result"},
        {"role": "tool", "content": {"second": "result"}},
        {"role": "assistant", "content": "Both are sent."},
        {"role": "user", "content": "Once more."},
        {"role": "assistant", "tool_calls": [second]},
    ]
    return {"messages": messages, "tools": [TOOL]}


def test_each_calling_turn_is_an_example_whose_context_reaches_the_model(load):
    first, second = load([conversation("Go.") | {"uuid": "u"}], "dataset.no_call_turns=false").examples
    assert (first.id, len(first.answer), second.id, len(second.answer)) == ("u#0", 2, "u#1", 1)
    # This template, like SmolLM3's, drops `tool_calls`.
    prompt = PromptRenderer(make_tokenizer(), compose(), "{tools}").render(second)
    parts = [f"<tool_call>\n{json.dumps(CALL)}", "first result", '{"second": "result"}', "Both are sent.", "Once more."]
    assert [prompt.index(part) for part in parts] == sorted(map(prompt.index, parts))


def test_turns_without_a_call_are_kept(load):
    examples = load([conversation("Go.")]).examples
    assert [len(row.answer) for row in examples] == [2, 0, 1]


def test_an_unreadable_turn_is_reported_and_the_turns_before_it_are_kept(load):
    row = conversation("Go.")
    row["messages"][-1]["tool_calls"] = [{"name": "ship", "arguments": "{oops"}]
    collection = load([row], "dataset.max_bad_share=0.5")
    assert len(collection.examples) == 2
    assert "line 1: message 6" in collection.dropped[0].detail


@pytest.mark.parametrize("test_size", [3, 4, 7])
def test_a_conversation_stays_on_one_side_of_the_split(load, test_size):
    run = compose(f"eval.size={test_size}", "eval.validation_size=3", "batch.prompts_per_step=1")
    data = prepare_data(run, load([conversation(f"Go {n}.") for n in range(12)]), make_tokenizer(), [], True)
    sides = [{row.example.id.partition("#")[0] for row in rows} for rows in data.splits.values()]
    assert all(sides)
    assert sum(map(len, sides)) == len(set.union(*sides))


def test_test_rows_can_come_from_another_dataset_and_never_train(tmp_path, load):
    other = write_jsonl(tmp_path / "other.jsonl", [ROWS["xlam"] | {"query": text} for text in ("Go 1.", "Other.")])
    run = compose("eval.dataset=xlam", f"eval.dataset.path={other}", "batch.prompts_per_step=1")
    rows = load([ROWS["xlam"] | {"query": f"Go {n}."} for n in range(3)])
    data = prepare_data(run, rows, make_tokenizer(), [], True, run.load_test_examples())
    requests = {
        name: sorted(row.example.messages[0]["content"] for row in split) for name, split in data.splits.items()
    }
    assert requests == {"test": ["Go 1.", "Other."], "validation": [], "train": ["Go 0.", "Go 2."]}
    assert all(row.example.messages[0]["content"] in row.prompt for split in data.splits.values() for row in split)
    assert data.summary()["dropped"] == {"also in eval.dataset": 1}


def test_trls_messages_are_used_as_they_are(load):
    prompt = [{"role": "system", "content": f"<tools>{json.dumps(TOOL)}</tools>"}, {"role": "user", "content": "Go."}]
    (example,) = load([{"prompt": prompt, "tools": [TOOL], "answers": json.dumps([CALL])}]).examples
    assert (example.messages, example.tools) == (prompt, [])


def test_any_table_loads_through_a_mapping_with_a_file_of_tools(load, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]))
    row = {"Ticket": "T1", "What was said": REQUEST, "API": "ship", "Args": '{"zip": "02134"}', "prompt": "unrelated"}
    mapping = "dataset.columns={id: ticket, query: What was said, target_tool_name: API, target_arguments: args}"
    (example,) = load([row], mapping, f"dataset.tools={tmp_path}/tools.json").examples
    assert (example.id, example.messages[0]["content"], example.tools, example.answer) == (
        "T1",
        REQUEST,
        [TOOL],
        [CALL],
    )
    with pytest.raises(InputError, match="Did you mean args"):
        load([row], mapping, "dataset.columns.target_arguments=arg", f"dataset.tools={tmp_path}/tools.json")
    with pytest.raises(InputError, match="its columns are ticket, what_was_said"):
        load([row])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"query": " "}, "`query` is empty"),
        ({"answers": ""}, "write []"),
        ({"answers": [{"name": "other"}]}, "'other' is not in `tools`"),
        ({"answers": [{"name": "ship", "arguments": [1]}]}, "must be an object"),
        ({"answers": '[{"name": "ship", "arguments": {"a": NaN}}]'}, "JSON does not have"),
        ({"answers": "[{“name”: 1}]"}, "typographic quotes"),
        ({"answers": '{"name": "ship", "arguments": ' + '{"a": ' * 60 + "1" + "}" * 61}, "limit of 50 levels"),
        ({"tools": "[" * 100_000}, "limit of 50 levels"),
        ({"tools": []}, "lists no tools"),
        ({"query": "\ud800"}, "surrogate"),
    ],
)
def test_a_bad_row_is_reported_and_too_many_refuse_the_run(load, change, reason):
    good, bad = ROWS["xlam"], ROWS["xlam"] | change
    (dropped,) = load([good] * 9 + [bad]).dropped
    assert dropped.id == "9"
    assert "line 10: " in dropped.detail
    assert reason in dropped.detail
    with pytest.raises(InputError, match=r"2 of 10 rows are bad, more than dataset.max_bad_share=0.1"):
        load([good] * 8 + [bad] * 2)
