"""The logs of tracing tools and agent frameworks. Each is generated, in the shape that its owner writes."""

import csv
import json

import pytest

from grpo_recipes import InputError
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.repeats import REPEATED
from grpo_recipes.data.splits import split_examples
from grpo_recipes.data.turns import FAILED, UNFINISHED
from tests.support.runs import write_jsonl

SCHEMA = {"type": "object", "properties": {"owner": {"type": "string"}}, "required": ["owner"]}
TOOL = {"name": "find", "description": "Finds a bike.", "parameters": SCHEMA}
WRAPPED = {"type": "function", "function": TOOL}
SYSTEM = {"role": "system", "content": "Keep the diary."}
USER = {"role": "user", "content": "Which frame has the baker?"}
REPLY = {"role": "assistant", "content": "It is FR-881."}
WRONG, RIGHT = ({"name": "find", "arguments": {"owner": owner}} for owner in ("bakr", "baker"))
# Only the vendor's mark says that this result is an error.
MISS = "Nobody of that name."


@pytest.fixture
def load(tmp_path):
    def read(rows, **settings):
        path = write_jsonl(tmp_path / "rows.jsonl", rows)
        return collect(file.load(str(path), **settings), "grpo_recipes.data.file")

    return read


def calling(call, call_id="a"):
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"role": "assistant", "content": None, "tool_calls": [{"id": call_id, "function": function}]}


def result(text, call_id="a"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def choice(message, reason="stop"):
    return {"choices": [{"message": message, "finish_reason": reason}]}


def tagged(call):
    return f"<tool_call>\n{json.dumps(call)}\n</tool_call>"


def said(example):
    return [message["content"] or message["tool_calls"][0]["function"] for message in example.messages]


REPAIR = [SYSTEM, USER, calling(WRONG), result(MISS), calling(RIGHT, "b"), result("FR-881", "b"), REPLY]


def exchanges(messages=REPAIR):
    return [(messages[:n], turn) for n, turn in enumerate(messages) if turn["role"] == "assistant"]


def langfuse(scores=(), trace="t", messages=REPAIR):
    steps = [
        {"id": f"{trace}{n}", "type": "GENERATION", "startTime": f"0{2 * n}", "output": json.dumps(turn)}
        | {"input": json.dumps({"messages": asked, "tools": [WRAPPED]})}
        for n, (asked, turn) in enumerate(exchanges(messages))
    ]
    failure = {"id": f"{trace}x", "type": "TOOL", "name": "find", "startTime": "01", "level": "ERROR"}
    steps.append(failure | {"input": WRONG["arguments"]})
    return [{"trace": {"id": trace, "scores": list(scores)}, "observations": steps[::-1]}]


def constructor(message):
    kind = {"system": "System", "user": "Human", "assistant": "AI", "tool": "Tool"}[message["role"]]
    calls = [
        {"id": call["id"], "name": "find", "args": json.loads(call["function"]["arguments"]), "type": "tool_call"}
        for call in message.get("tool_calls", ())
    ]
    fields = {"content": message["content"] or "", "tool_calls": calls, "tool_call_id": message.get("tool_call_id")}
    if message["content"] == MISS:
        fields["status"] = "error"
    return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", f"{kind}Message"], "kwargs": fields}


def langsmith(feedback=None, trace="t", messages=REPAIR):
    runs = [
        {"run_type": "llm", "parent_run_id": trace, "extra": {"invocation_params": {"tools": [WRAPPED]}}}
        | {"inputs": {"messages": [list(map(constructor, asked))]}}
        | {"outputs": {"generations": [[{"text": "", "message": constructor(turn)}]]}}
        for asked, turn in exchanges(messages)
    ]
    runs.append({"run_type": "chain", "inputs": {}, "outputs": {}, "feedback_stats": feedback})
    return [run | {"trace_id": trace, "session_id": "the project"} for run in runs]


def flat(value, name=""):
    if not isinstance(value, dict | list):
        return {} if value is None else {name[1:]: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for step, child in children for key, leaf in flat(child, f"{name}.{step}").items()}


def spans(attributes_of, tool_attributes):
    rows = [{"start_time": f"0{2 * n}", "attributes": attributes_of(*pair)} for n, pair in enumerate(exchanges())]
    rows.append({"start_time": "01", "attributes": tool_attributes, "status": {"status_code": "ERROR"}})
    return [row | {"context": {"trace_id": "t"}} for row in rows]


def inference(asked, turn):
    def message(given):
        return {"message": given | {"tool_calls": [{"tool_call": call} for call in given.get("tool_calls", ())]}}

    tools = [{"tool": {"json_schema": json.dumps(WRAPPED)}}]
    model = {"input_messages": list(map(message, asked)), "output_messages": [message(turn)], "tools": tools}
    return {"openinference": {"span": {"kind": "LLM"}}, "llm": model}


def llmetry(asked, turn):
    def message(given):
        return given | {"tool_calls": [{"id": call["id"]} | call["function"] for call in given.get("tool_calls", ())]}

    tools = [TOOL | {"parameters": json.dumps(SCHEMA)}]
    messages = {"prompt": list(map(message, asked)), "completion": [message(turn)]}
    return flat({"gen_ai": messages, "llm": {"request": {"functions": tools}}})


def for_the_model(message):
    if message["role"] == "tool":
        output = {"type": "error-text" if message["content"] == MISS else "text", "value": message["content"]}
        return {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "a", "output": output}]}
    calls = [
        {"type": "tool-call", "toolCallId": "a", "toolName": "find", "input": call["function"]["arguments"]}
        for call in message.get("tool_calls", ())
    ]
    return {"role": message["role"], "content": calls or message["content"]}


def vercel_span(asked, turn):
    reply = for_the_model(turn)["content"]
    return {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.prompt.messages": json.dumps(list(map(for_the_model, asked))),
        "ai.prompt.tools": [json.dumps({"name": "find", "description": "Finds a bike.", "inputSchema": SCHEMA})],
        "ai.response.finishReason": "tool-calls",
    } | ({"ai.response.text": reply} if isinstance(reply, str) else {"ai.response.toolCalls": json.dumps(reply)})


def litellm(spend_log):
    marked = [message | {"is_error": True} if message["content"] == MISS else message for message in REPAIR]
    for asked, turn in exchanges(marked):
        row = {"call_type": "acompletion", "status": "success", "response": choice(turn)}
        if spend_log:
            yield row | {"messages": "{}", "proxy_server_request": json.dumps({"messages": asked, "tools": [WRAPPED]})}
        else:
            yield row | {"messages": asked, "model_parameters": {"tools": [WRAPPED]}}


def pydantic(failure):
    def request(part):
        return {"kind": "request", "instructions": SYSTEM["content"], "parts": [{"tool_name": "find"} | part]}

    def response(part):
        return {"kind": "response", "parts": [{"part_kind": "thinking", "content": "Hm."}, part]}

    messages = [
        request({"part_kind": "user-prompt", "content": USER["content"]}),
        response({"part_kind": "tool-call", "tool_name": "find", "args": WRONG["arguments"]}),
        request(failure | {"content": MISS}),
        response({"part_kind": "tool-call", "tool_name": "find", "args": json.dumps(RIGHT["arguments"])}),
        request({"part_kind": "tool-return", "content": "FR-881", "outcome": "success"}),
        response({"part_kind": "text", "content": REPLY["content"]}),
    ]
    return [{"messages": json.dumps(messages), "tools": [TOOL]}]


STEP = {"type": "step-start"}
UI_PARTS = [
    *(STEP, {"type": "tool-find", "toolCallId": "a", "state": "output-error", "input": WRONG["arguments"]}),
    *(STEP, {"type": "dynamic-tool", "toolName": "find", "state": "output-available", "input": RIGHT["arguments"]}),
    *(STEP, {"type": "data-weather", "data": {}}, {"type": "text", "text": REPLY["content"]}),
]
UI_PARTS[1]["errorText"] = MISS
UI_PARTS[3]["output"] = "FR-881"
TOOL_SPAN = {"openinference.span.kind": "TOOL", "tool.name": "find", "input.value": json.dumps(WRONG["arguments"])}
LOGS = {
    "langfuse": langfuse(),
    "langsmith": langsmith(),
    "langsmith, nested": [langsmith()[-1] | {"child_runs": langsmith()[:-1]}],
    "langchain": [{"messages": list(map(constructor, REPAIR)), "tools": [TOOL]}],
    "openinference": spans(lambda *pair: flat(inference(*pair)), TOOL_SPAN),
    "openinference, nested": spans(inference, TOOL_SPAN),
    "phoenix table": [
        {"context.trace_id": "t", "start_time": row["start_time"], "status_code": "ERROR" if "status" in row else "OK"}
        | {f"attributes.{key}": value for key, value in row["attributes"].items()}
        for row in spans(lambda *pair: {f"llm.{k}": v for k, v in inference(*pair)["llm"].items()}, TOOL_SPAN)
    ],
    "openllmetry": spans(llmetry, {"gen_ai.tool.call.id": "a"}),
    "litellm": list(litellm(spend_log=False)),
    "litellm spend log": list(litellm(spend_log=True)),
    "pydantic ai 1": pydantic({"part_kind": "retry-prompt"}),
    "pydantic ai 2": pydantic({"part_kind": "tool-return", "outcome": "retried"}),
    "vercel": [{"messages": list(map(for_the_model, REPAIR)), "tools": [TOOL]}],
    "vercel ui": [{"messages": [SYSTEM, USER, {"role": "assistant", "parts": UI_PARTS}], "tools": [TOOL]}],
    "vercel spans": spans(vercel_span, {"ai.operationId": "ai.toolCall"}),
    "tau-bench": [{"traj": [*REPAIR[:3], result(MISS) | {"is_error": True}, *REPAIR[4:]], "tools": [TOOL]}],
}


@pytest.mark.parametrize("name", LOGS)
def test_every_log_gives_the_repair_and_the_reply_but_not_the_failed_call(load, name):
    found = load(LOGS[name])
    repair, reply = found.examples
    assert (said(repair), repair.tools, repair.answer) == ([*said(reply)[:2], WRONG, MISS], [TOOL], [RIGHT])
    assert said(reply) == [SYSTEM["content"], USER["content"], WRONG, MISS, RIGHT, "FR-881"]
    assert (reply.answer, reply.demonstration) == ([], [REPLY])
    assert found.dropped_by_reason()[FAILED] == 1


def test_a_call_is_not_gold_if_the_trace_ends_with_its_failure(load):
    found = load(langfuse(messages=REPAIR[:3]) + langfuse(trace="u", messages=[USER, calling(RIGHT)]))
    assert [example.answer for example in found.examples] == [[RIGHT]]


@pytest.mark.parametrize(
    "log",
    [
        lambda value, *rest: langfuse([{"name": "on topic", "value": value, "dataType": "NUMERIC"}], *rest),
        lambda value, *rest: langsmith({"on topic": {"n": 1, "avg": value}}, *rest),
    ],
)
def test_a_traces_scores_are_columns_of_its_calls(load, log):
    rows = log(1, "good", [USER, calling(RIGHT)]) + log(0, "bad", [USER, REPLY])
    with pytest.raises(InputError, match="on topic"):
        load(rows)
    assert [example.answer for example in load(rows, where='scores."on topic" > 0').examples] == [[RIGHT]]


def test_the_root_of_a_trace_is_read_where_its_calls_were_not_exported(load, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]))
    root = {"run_type": "chain", "inputs": {"messages": [USER]}, "outputs": {"messages": [USER, *REPAIR[4:]]}}
    found = load([root], tools=str(tmp_path / "tools.json"))
    assert [example.answer for example in found.examples] == [[RIGHT], []]


@pytest.mark.parametrize(
    ("action", "answer"),
    [
        ({"type": "function_call", "name": "find", "arguments": json.dumps(RIGHT["arguments"])}, [RIGHT]),
        ({"type": "function_call_batch", "calls": [WRONG, RIGHT]}, [WRONG, RIGHT]),
        ({"type": "message", "content": "Whose bike?"}, []),
    ],
)
def test_nemo_gyms_expected_action_is_gold_and_its_rollout_is_not(load, action, answer):
    request = {"input": [USER], "tools": [TOOL], "prompt": None}
    rollout = {"output": [{"type": "function_call", "name": "find", "arguments": '{"owner": "me"}'}]}
    (example,) = load([{"responses_create_params": request, "expected_action": action, "response": rollout}]).examples
    assert (example.messages, example.answer) == ([USER], answer)


def chat(*messages):
    return {"messages": list(messages), "tools": [TOOL]}


USE = {"type": "tool_use", "id": "a", "name": "find", "input": RIGHT["arguments"]}
AS_TEXT = json.dumps([USER])
SAME_CALL = {
    "text in input": {"input": AS_TEXT, "output": json.dumps(calling(RIGHT)), "tools": [TOOL]},
    "text twice": {"input": json.dumps(AS_TEXT), "output": json.dumps([calling(RIGHT)]), "tools": [TOOL]},
    "a text for each": {"prompt": [json.dumps(USER)], "completion": tagged(RIGHT), "tools": [TOOL]},
    "a body as prompt": {"prompt": json.dumps(chat(USER)), "response": json.dumps(choice(calling(RIGHT)))},
    "calls as output": {"input": json.dumps(chat(USER)), "output": json.dumps([RIGHT])},
    "parts as text": chat(
        {"role": "user", "content": json.dumps([{"type": "text", "text": USER["content"]}])},
        {"role": "assistant", "content": json.dumps([{"type": "text", "text": "Wait."}, USE])},
    ),
    **{
        f"draft in {opening}": chat(
            USER, {"role": "assistant", "content": f"{opening}{tagged(WRONG)}{closing}\n{tagged(RIGHT)}"}
        )
        for opening, closing in [("", "</think>"), ("So.<think>", "</think>"), ("<thinking>", "</thinking>")]
    },
    "draft afterwards": chat(USER, {"role": "assistant", "content": f"{tagged(RIGHT)}[THINK]{tagged(WRONG)}[/THINK]"}),
}


@pytest.mark.parametrize("name", SAME_CALL)
def test_messages_as_text_and_drafted_calls_are_not_misread(load, name):
    (example,) = load([SAME_CALL[name]]).examples
    assert (example.messages, example.tools, example.answer) == ([USER], [TOOL], [RIGHT])


def test_a_mark_within_an_argument_is_text(load):
    call = {"name": "find", "arguments": {"owner": "a </think> b <tool_response> c"}}
    (example,) = load([chat(USER, {"role": "assistant", "content": tagged(call)})]).examples
    assert example.answer == [call]


def test_a_turn_that_never_stops_thinking_is_not_gold(load):
    found = load([chat(USER, {"role": "assistant", "content": f"<think>{tagged(WRONG)}"}), chat(USER, REPLY)])
    assert [example.id for example in found.examples] == ["1#0"]


def test_json_that_a_user_sends_stays_text(load):
    request = {"role": "user", "content": '[{"text": "Paris", "type": "place"}]'}
    assert load([chat(request, REPLY)]).examples[0].messages == [request]


def in_one_text(between):
    return [{"role": "assistant", "content": f"{tagged(RIGHT)}{between}{REPLY['content']}"}]


SAME_EPISODE = {
    "tags": in_one_text("\n<tool_result>FR-881</tool_result>\n"),
    "decoded": in_one_text("user\n<tool_response>\nFR-881\n</tool_response>\nassistant\n"),
    "chatml": in_one_text(
        "<|im_end|>\n<|im_start|>user\n<tool_response>FR-881</tool_response><|im_end|>\n<|im_start|>assistant\n"
    ),
    "react": [
        {"role": "assistant", "content": 'Action: find\nAction Input: {"owner": "baker"}\nObservation: FR-881\n'},
        REPLY,
    ],
    "parts": [{"role": "assistant", "content": [USE, {"type": "tool_result", "content": "FR-881"}, REPLY["content"]]}],
    "with its call": [{"role": "assistant", "tool_calls": [RIGHT | {"result": "FR-881"}]}, REPLY],
    "beside its call": [calling(RIGHT) | {"tool_responses": [{"name": "find", "response": "FR-881"}]}, REPLY],
    "other key": [calling(RIGHT), {"role": "tool", "content": "", "output": "FR-881"}, REPLY],
    "other key in a part": [
        calling(RIGHT),
        {"role": "user", "content": [{"type": "tool_result", "result": "FR-881"}]},
        REPLY,
    ],
    "the tool's name as role": [calling(RIGHT), {"role": "find", "content": "FR-881"}, REPLY],
}


@pytest.mark.parametrize("name", SAME_EPISODE)
def test_a_result_is_found_wherever_it_is_kept(load, name):
    call, reply = load([chat(USER, *SAME_EPISODE[name])]).examples
    assert (call.messages, call.answer) == ([USER], [RIGHT])
    assert (said(reply), reply.demonstration) == ([USER["content"], RIGHT, "FR-881"], [REPLY])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (chat({"role": "user", "content": None, "body": "Hi."}, REPLY), "has `body` and no `content`"),
        (chat(USER, calling(RIGHT), {"role": "tool", "content": "", "data": {"a": 1}}, REPLY), "has `data`"),
        (chat(USER, {"role": "user", "content": [{"type": "tool_result", "payload": 1}]}, REPLY), "has `payload`"),
        (chat(USER, REPLY | {"actions": [RIGHT]}), "a call under `actions`"),
        (chat(USER, REPLY | {"tool_name": "find", "tool_args": {}}), "a call under `tool_name`"),
        ({"request": {"input": "Hi.", "conversation": "c"}, "response": {"output": [REPLY]}}, "stored at OpenAI"),
        (LOGS["litellm"][0] | {"messages": [USER | {"content": "redacted-by-litellm"}]}, "turn_off_message_logging"),
        (LOGS["litellm spend log"][0] | {"proxy_server_request": "{}"}, "store_prompts_in_spend_logs"),
    ],
)
def test_what_would_be_lost_is_refused(load, row, problem):
    with pytest.raises(InputError, match=problem):
        load([row])


def test_a_span_whose_reply_was_filtered_is_not_gold(load):
    rows = [{"attributes": flat(inference([USER], turn))} for turn in (REPLY, calling(RIGHT))]
    rows[0]["attributes"]["output.value"] = json.dumps(choice(REPLY, "content_filter"))
    found = load(rows)
    assert ([row.answer for row in found.examples], found.dropped_by_reason()) == ([[RIGHT]], {UNFINISHED: 1})


def chunk(delta, reason=None):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


PIECES = ('{"owner": ', '"baker"}')
ITEM = {"type": "function_call", "name": "find", "arguments": "".join(PIECES)}
STREAMS = {
    "anthropic": [
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        {"type": "content_block_start", "content_block": USE | {"input": {}}},
        *({"type": "content_block_delta", "delta": {"partial_json": piece}} for piece in PIECES),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
    "bedrock": [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "a", "name": "find"}}}},
        *({"contentBlockDelta": {"delta": {"toolUse": {"input": piece}}}} for piece in PIECES),
        {"messageStop": {"stopReason": "tool_use"}},
    ],
    "openai": [
        chunk({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "find"}}]}),
        *(chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}) for piece in PIECES),
        chunk({}, "tool_calls"),
    ],
    "responses": [
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.completed", "response": {"status": "completed", "output": [ITEM]}},
    ],
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_streamed_reply_is_gold_if_its_stream_ended(load, name):
    streams = (STREAMS[name][:-1], STREAMS[name])
    found = load([{"input": chat(USER), "output": {"outputBodyJson": events}} for events in streams])
    assert [(row.id, row.answer) for row in found.examples] == [("1#0", [RIGHT])]
    assert found.dropped_by_reason() == {UNFINISHED: 1}


def test_tools_that_a_span_only_names_come_from_the_file_of_tools(load, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]))
    span = llmetry([USER], calling(RIGHT)) | {"gen_ai.tool.definitions": [{"type": "function", "name": "find"}]}
    span = {name: value for name, value in span.items() if not name.startswith("llm.")}
    (example,) = load([{"attributes": span}], tools=str(tmp_path / "tools.json")).examples
    assert (example.tools, example.answer) == ([TOOL], [RIGHT])


def test_a_csv_of_spans_has_its_header_found(tmp_path):
    cells = flat({"attributes": inference([SYSTEM, USER], calling(RIGHT))})
    with (tmp_path / "spans.csv").open("w", newline="") as table:
        csv.writer(table).writerows([cells, cells.values()])
    assert [row.answer for row in collect(file.load(str(tmp_path / "spans.csv")), "").examples] == [[RIGHT]]


def test_a_file_may_be_one_list_of_messages(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([TOOL]))
    (tmp_path / "chat.json").write_text(pydantic({"part_kind": "retry-prompt"})[0]["messages"])
    items = file.load(str(tmp_path / "chat.json"), tools=str(tmp_path / "tools.json"))
    assert [row.answer for row in collect(items, "").examples] == [[RIGHT], []]


def as_pairs(messages, **columns):
    return [{"request": chat(*asked), "response": choice(turn), **columns} for asked, turn in exchanges(messages)]


def as_snapshots(messages):
    return [chat(*asked, turn) for asked, turn in exchanges(messages)]


def after_a_greeting(number):
    greeting = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": f"Hello, guest {number}."}]
    call = {"name": "find", "arguments": {"owner": f"guest {number}"}}
    request = {"role": "user", "content": f"Find the bike of guest {number}."}
    return [*greeting, request, calling(call), result("FR-881"), REPLY | {"content": f"Found, guest {number}."}]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("records", [lambda messages: as_pairs(messages) * 2, as_snapshots])
def test_a_record_for_each_call_gives_each_turn_once(load, records, order):
    def turns(found):
        return sorted(repr((row.messages, row.answer, row.demonstration)) for row in found.examples)

    found = load(records(after_a_greeting(1))[::order])
    assert turns(found) == turns(load([chat(*after_a_greeting(1))]))
    assert found.dropped_by_reason() == {REPEATED: 3}


def with_a_window(messages):
    """Each request has only the last request of the user's."""
    session = messages[1]["content"]
    return as_pairs([USER | {"content": session}, REPLY], thread_id=session) + as_pairs(messages[2:], thread_id=session)


@pytest.mark.parametrize("records", [as_pairs, as_snapshots, with_a_window])
@pytest.mark.parametrize("seed", range(3))
def test_the_records_of_a_conversation_stay_on_one_side(load, records, seed):
    found = load([row for number in range(10, 30) for row in records(after_a_greeting(number))])
    sizes = {"test_size": 20, "validation_size": 6, "train_size": None}
    splits = split_examples(found.examples, seed=seed, fits=bool, placements=found.placements, **sizes)
    sides = [{int(row.id.partition("#")[0]) // 3 for row in rows} for rows in vars(splits).values()]
    assert all(sides)
    assert sum(map(len, sides)) == len(set.union(*sides))
