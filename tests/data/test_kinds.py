"""Nothing in a row is dropped or defaulted in silence. These are other members of the kinds in cases/."""

import datetime
import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from grpo_recipes import InputError, compose
from grpo_recipes.chat.families import FAMILIES, write_calls
from grpo_recipes.data import prepare
from grpo_recipes.launch.execute import checked_plan
from tests.support import families, runs
from tests.support.formats import ARGUMENTS, CALL, REQUEST, ROWS, TOOL
from tests.support.models import make_tokenizer
from tests.support.runs import write_jsonl

CASES = Path(__file__).parent / "cases"
USER = {"role": "user", "content": REQUEST}
ARGS = json.dumps(ARGUMENTS)
CALLING = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "ship", "arguments": ARGS}}]}
STORY = "A barge leaves port {} with twelve crates on its deck."


@pytest.fixture
def load(tmp_path):
    def read(rows, *overrides):
        path = rows if isinstance(rows, Path) else write_jsonl(tmp_path / "rows.jsonl", rows)
        return compose("dataset=file", f"dataset.path={path}", *overrides).load_examples()

    return read


def replying(text, **columns):
    return {"messages": [USER, {"role": "assistant", "content": text}], "tools": [TOOL], **columns}


@pytest.mark.parametrize(
    "text",
    [
        *(write_calls([CALL], syntax) for syntax in FAMILIES),
        f"ship\n{ARGS}",
        f"Thought: It must go.\nAction: ship\nAction Input: {ARGS}",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>ship\n```json\n{ARGS}\n```<｜tool▁call▁end｜>",
        f"<|tool_call_begin|>functions.ship:0<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
        f"Here it is.\n```json\n{json.dumps([CALL])}\n```",
        f"<TOOLCALL>{json.dumps([CALL])}</TOOLCALL>",
        f"<function=ship>{ARGS}</function>",
        json.dumps({"tool_calls": [CALL]}),
        json.dumps({"tool": "ship", "tool_input": ARGUMENTS}),
        "<think>Easy.</think>\nship(zip='02134')",
    ],
)
def test_a_call_in_any_syntax_is_a_call(load, text):
    rows = [replying(text), {"query": REQUEST, "tools": [TOOL], "answer": text}]
    rows.append({"prompt": REQUEST, "tools": [TOOL], "completion": text})
    rows = rows if '"tool_calls"' not in text else rows[:1]
    assert [row.answer for row in load(rows, "dataset.no_call_turns=true").examples] == [[CALL]] * len(rows)


@pytest.mark.parametrize("text", ['<invoke name="ship"><parameter name="zip">1</parameter></invoke>', "ship('02134')"])
def test_a_call_that_cannot_be_read_is_never_taken_for_none(load, text):
    found = load([replying(text), replying("I could ship it, but will not.")], "dataset.no_call_turns=true")
    assert [row.id for row in found.examples] == ["1#0"]
    assert "may be a call" in found.dropped[0].reason


def otlp(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": otlp(item)} for key, item in value.items()]}}
    return {"arrayValue": {"values": list(map(otlp, value))}} if isinstance(value, list) else {"stringValue": value}


USE = {"role": "assistant", "content": [{"type": "thinking"}, {"type": "tool_use", "name": "ship", "input": ARGUMENTS}]}
CLAUDE = {
    "messages": [USER],
    "tools": [{"name": "ship", "description": "Send a parcel.", "input_schema": TOOL["parameters"]}],
}
CHAT, CHOICE = {"messages": [USER], "tools": [TOOL]}, {"choices": [{"message": CALLING}]}
ITEMS = [{"type": "reasoning"}, {"type": "function_call", "name": "ship", "arguments": ARGS}]
SPEC = {"name": "ship", "description": "Send a parcel.", "inputSchema": {"json": TOOL["parameters"]}}
CONVERSE = {
    "messages": [{"role": "user", "content": [{"text": REQUEST}]}],
    "toolConfig": {"tools": [{"toolSpec": SPEC}]},
}
CONVERSED = {
    "output": {"message": {"role": "assistant", "content": [{"toolUse": {"name": "ship", "input": ARGUMENTS}}]}}
}
GEMINI = {"contents": [{"parts": [{"text": REQUEST}]}], "tools": [{"function_declarations": [TOOL]}]}
CANDIDATE = {"content": {"parts": [{"text": None, "function_call": {"name": "ship", "args": ARGUMENTS}}]}}
SPAN = {
    "gen_ai.input.messages": [{"role": "user", "parts": [{"type": "text", "content": REQUEST}]}],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "tool_call", **CALL}]}],
    "gen_ai.tool.definitions": [TOOL],
}
SPANS = [{"spanId": "a", "attributes": otlp(SPAN)["kvlistValue"]["values"]}, {"spanId": "b"}]
LANGCHAIN_CALL = {"content": "", "tool_calls": [], "additional_kwargs": {"function_call": CALL}}
LOGS = {
    "anthropic pair": [{"request": CLAUDE, "response": USE}],
    "anthropic batch": [{"custom_id": "a", "result": {"message": USE}}, {"custom_id": "a", "params": CLAUDE}],
    "pair as text": [{"request": json.dumps(CHAT), "response": json.dumps(CHOICE)}],
    "flat pair": [CHAT | {"response": CHOICE}],
    "flat choices": [CHAT | CHOICE],
    "responses": [{"request": {"input": REQUEST, "tools": [TOOL]}, "response": {"output": ITEMS}}],
    "flat responses": [{"input": [USER], "tools": [TOOL], "output": ITEMS}],
    "bedrock log": [{"input": {"inputBodyJson": CONVERSE}, "output": {"outputBodyJson": CONVERSED}}],
    "bedrock batch": [{"modelInput": CLAUDE, "modelOutput": USE}],
    "gemini pair": [{"request": GEMINI, "response": {"candidates": [CANDIDATE]}}],
    "collector": [{"resourceSpans": [{"scopeSpans": [{"spans": SPANS}]}]}],
    "preference": [
        {"chosen": [USER, CALLING], "rejected": [USER, {"role": "assistant", "content": "No."}], "tools": [TOOL]}
    ],
    "openai preference": [{"input": CHAT, "preferred_output": [CALLING], "non_preferred_output": []}],
    "langchain": [
        CHAT | {"messages": [{"type": "human", "data": {"content": REQUEST}}, {"type": "ai", "data": LANGCHAIN_CALL}]}
    ],
    "other keys": [
        CHAT | {"messages": [{"role": "user", "text": REQUEST}, {"role": "ai", "content": "", "toolCalls": [CALL]}]}
    ],
    "table": [{"input": REQUEST, "tools": [TOOL], "Tool name": "ship", "params": ARGS}],
    "messages as query": [{"query": [USER], "tools": [TOOL], "answers": [CALL]}],
    "message as answer": [CHAT | {"ground_truth": CALLING}],
    "whole log as prompt": [
        {"prompt": [USER, CALLING, {"role": "tool", "content": "ok"}, {"role": "assistant", "content": "Sent."}]}
        | {"tools": [TOOL], "answers": [CALL]}
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_every_log_gives_the_same_example(load, name):
    (example,) = load(LOGS[name]).examples
    assert (example.messages, example.tools, example.answer) == ([USER], [TOOL], [CALL])


def test_a_message_whose_text_is_under_an_unknown_key_is_not_taken_for_empty(load):
    with pytest.raises(InputError, match="has `utterance` and no `content`"):
        load([CHAT | {"messages": [{"role": "user", "utterance": REQUEST}, CALLING]}])


def test_a_story_beside_a_conversation_is_not_lost(load):
    rows = [CHAT | {"messages": [USER, CALLING], "documents": STORY.format(1), "context": {"trace": STORY}}]
    with pytest.raises(InputError, match=r"dataset\.columns\.system=documents"):
        load(rows)
    assert load(rows, "dataset.columns.system=documents").examples[0].messages[0]["content"] == STORY.format(1)


def test_only_a_whole_response_is_gold(load):
    later = {"messages": [USER, CALLING, {"role": "tool", "content": "busy"}], "tools": [TOOL]}
    cut = {"choices": [{"message": CALLING, "finish_reason": "length"}]}
    found = load([{"request": later, "response": response} for response in (CHOICE, cut, {"error": "busy"}, None)])
    assert [len(row.messages) for row in found.examples] == [3]
    assert sorted(found.dropped_by_reason().values()) == [1, 2]
    assert not any(row.detail for row in found.dropped)


def test_results_follow_the_order_of_their_calls(load):
    two = {"role": "assistant", "tool_calls": [{"id": name, "function": CALL} for name in "ab"]}
    results = [{"role": "tool", "tool_call_id": name, "content": [{"type": "text", "text": name}]} for name in "ba"]
    _, second = load([{"messages": [USER, two, *results, CALLING], "tools": [TOOL]}]).examples
    assert second.messages[2:] == [{"role": "tool", "content": "a"}, {"role": "tool", "content": "b"}]


@pytest.mark.parametrize("mark", [{"weight": 0.0}, {"loss": False}, {"train": False}])
def test_a_turn_that_is_not_to_be_learned_is_only_context(load, mark):
    (example,) = load([{"messages": [USER, CALLING | mark, USER, CALLING], "tools": [TOOL]}]).examples
    assert [list(message) for message in example.messages][1] == ["role", "content", "tool_calls"]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"query": REQUEST, "answers": [{"name": "ship", "values": ARGUMENTS}]}, "has `values` and no `arguments`"),
        ({"query": REQUEST, "target_tool_name": "ship", "payload": ARGS}, "dataset.columns.target_arguments=NAME"),
        ({"query": REQUEST, "target_tool_name": "ship", "target_arguments": ""}, "has no arguments"),
        ({"messages": [{"role": "user", "content": [{"type": "image", "source": {}}]}, CALLING]}, "kind 'image'"),
        ({"prompt": [USER, {"role": "assistant", "content": "Hm."}], "answers": [CALL]}, "not the answer"),
        ({"input": [USER, *ITEMS], "previous_response_id": "r"}, "previous_response_id"),
        ({"custom_id": "a", "response": {"body": CHOICE}}, "without its request"),
    ],
)
def test_what_would_be_misread_is_refused(load, row, problem):
    with pytest.raises(InputError, match=problem):
        load([row | {"tools": [TOOL]}])


@pytest.mark.parametrize(
    ("spec", "stored", "stays"),
    [
        ({"type": "string"}, dict, False),
        ({"type": ["string", "null"]}, dict, True),
        ({"type": "string"}, json.dumps, True),
    ],
)
def test_a_null_stays_where_it_can_be_meant(load, spec, stored, stays):
    properties = {"zip": {"type": "string", "enum": None}, "note": spec, "other": None}
    row = {"query": REQUEST, "tools": [TOOL | {"parameters": TOOL["parameters"] | {"properties": properties}}]}
    (example,) = load([row | {"answers": [CALL | {"arguments": stored(ARGUMENTS | {"note": None})}]}]).examples
    assert ("note" in example.answer[0]["arguments"]) == stays
    assert example.tools[0]["parameters"]["properties"] == {"zip": {"type": "string"}, "note": spec}


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_only_the_stock_text_leaves_a_system_message(load, name):
    tokenizer = families.byte_tokenizer(families.template(name))
    messages = [{"role": "system", "content": "Be kind."}, USER]
    prompt = tokenizer.apply_chat_template(messages, tools=[{"type": "function", "function": TOOL}], tokenize=False)
    system = prompt.partition("system\n")[2].partition("<|im_end|>")[0] + "\nNever ship price tags. Ask first."
    (example,) = load([{"messages": [{"role": "system", "content": system}, USER, CALLING]}]).examples
    assert example.messages[0]["content"] == "Be kind.\n\nNever ship price tags. Ask first."


@pytest.mark.parametrize(
    ("columns", "request_", "answer"),
    [
        ({"Passage": "It rains.", "answer": "no"}, "It rains.\n\nWhich?", "no"),
        ({"text": "Which? It is 2.", "answer": "2"}, "Which?", "2"),
        ({"choices": ["7", "2", "9"], "answer": 2}, "Which?\n\nA) 7\nB) 2\nC) 9", "C"),
        ({"choices": {"label": ["A", "B"], "text": ["up", "down"]}, "answerKey": "B"}, "Which?\n\nA) up\nB) down", "B"),
        ({"A": "up", "B": "down", "C": "", "answer": "B"}, "Which?\n\nA) up\nB) down", "B"),
        ({"options": "['up', 'down']", "answer": "up"}, "Which?\n\n- up\n- down", "up"),
        ({"a": 3, "b": 4, "answer": 7}, "Which?", "7"),
    ],
)
def test_context_and_options_reach_the_request(load, columns, request_, answer):
    (example,) = load([{"question": "Which?", **columns}]).examples
    assert (example.messages[-1]["content"], example.answer) == (request_, answer)


def test_an_unused_column_that_looks_like_the_task_is_refused_until_it_is_settled(load):
    rows = [{"question": f"How many {n}?", "answer": n, "Setup": STORY.format(n), "Grade": 3} for n in range(3)]
    rows = [row | {"rationale": STORY.format(row["answer"]) + " So."} for row in rows]
    with pytest.raises(InputError, match=r"column Setup is not used.*dataset\.columns\.context=setup"):
        load(rows)
    used, ignored = load(rows, "dataset.columns.context=setup"), load(rows, "dataset.ignore_columns=[Setup]")
    assert used.examples[0].messages[-1]["content"] == f"{STORY.format(0)}\n\nHow many 0?"
    assert used.notes == [
        "columns: question as the request; answer as the answer; Setup as context; Grade, rationale unused"
    ]
    assert "Setup, Grade, rationale unused" in ignored.notes[0]
    assert "barge" not in str(ignored.examples)
    with pytest.raises(InputError, match=r"dataset\.columns\.answer=label"):
        load([{"prompt": "Good?", "label": "yes"}])


def test_a_mapping_follows_paths(load):
    row = {
        "Case": {"turns": [{"who": "me", "say": REQUEST}], "API list": [TOOL]},
        "gold": json.dumps({"calls": [CALL]}),
    }
    paths = ["dataset.columns.tools='case.API list'", "dataset.columns.answers=gold.calls"]
    for query in ("case.turns.0.say", "'Case.turns[-1].say'", "\"case.turns[?who=='me'].say | [0]\""):
        (example,) = load([row], *paths, f"dataset.columns.query={query}").examples
        assert (example.messages, example.tools, example.answer) == ([USER], [TOOL], [CALL])
    for query, problem in [("case.turn.0", "no row has a value there"), ("'case[['", "is not a path")]:
        with pytest.raises(InputError, match=problem):
            load([row], *paths, f"dataset.columns.query={query}")


def test_a_folder_reads_logs_of_any_name_and_names_what_it_skips(load, tmp_path):
    for name in ("a.jsonl", "b.log", "c.jsonl.out", "a.jsonl.bak"):
        write_jsonl(tmp_path / name, [ROWS["xlam"]])
    (tmp_path / "more.txt").write_text("query,answers\n")
    (tmp_path / "README.md").write_text("Logs.")
    found = load(tmp_path)
    assert len(found.examples) == 3
    assert "not read: a.jsonl.bak, more.txt." in found.warnings[0]


def test_birds_own_folder(load, tmp_path):
    shutil.copy(CASES / "bird-evidence/dev.json", tmp_path)
    shutil.copytree(CASES / "bird-evidence/database", tmp_path / "dev_databases")
    (tmp_path / "dev_databases/orchard/tree.csv").write_text("original_column_name,column_description\n")
    (tmp_path / "dev_tables.json").write_text('[{"db_id": "orchard"}]')
    found = load(tmp_path, "reward=sql")
    assert (len(found.examples), found.dropped, found.warnings) == (2, [], [])


def test_a_workbook_reads_as_its_table_would(load, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Nothing here"])
    sheet = book.create_sheet("Sums")
    for line in (["Sums of May"], [], ["ID", "Question", "Answer"], [7, "A?", 0.1 + 0.2], [], [8, "B?", "007"]):
        sheet.append(line)
    sheet.append([9, "C?", datetime.datetime(2031, 3, 4)])
    book.save(path := tmp_path / "rows.xlsx")
    found = load(path)
    assert [(row.id, row.answer) for row in found.examples] == [("7", "0.3"), ("8", "007"), ("9", "2031-03-04")]
    assert "these are read: Sums" in found.notes[0]
    with pytest.raises(InputError, match="Did you mean Sums"):
        load(path, "dataset.sheet=sums2")


def test_a_long_conversation_is_rendered_only_while_it_fits(load, monkeypatch):
    rendered, render = [], prepare.PromptRenderer.render
    monkeypatch.setattr(prepare.PromptRenderer, "render", lambda self, row: rendered.append(row) or render(self, row))
    found = load([{"messages": [USER, CALLING] * 500, "tools": [TOOL]}])
    run = compose("prompt.max_tokens=200", "eval.size=0", "batch.prompts_per_step=1")
    data = prepare.prepare_data(run, found, make_tokenizer(), set(), True)
    assert len(rendered) == len(data.examples) + 1 < 30
    assert len(data.examples) + len(data.dropped.dropped) == 500


def test_check_measures_a_sample_and_a_launch_every_row(cli, toy, monkeypatch):
    monkeypatch.setattr("grpo_recipes.launch.plan._MEASURED_ROWS", 5)
    printed = cli("check", *toy)
    assert "11 train, 15 test rows" in printed
    assert "only 20 prompts were measured" in printed
    assert all(row.prompt for row in checked_plan(runs.compose(*toy)).data.splits["train"])
