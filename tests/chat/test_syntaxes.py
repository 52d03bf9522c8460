import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example, compose
from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.prompts import tools_text
from grpo_recipes.rewards.tool_call import call_format, judge, name_match

F, G = {"name": "get_f", "arguments": {"a": 1}}, {"name": "g", "arguments": {}}
SYNTAXES = ["tagged", "llama", "mistral"]


def example(*answer):
    return Example("0", [], [{"name": "get_f"}], list(answer))


@pytest.mark.parametrize(
    ("syntax", "completion", "answer"),
    [
        ("llama", '{"name": "get_f", "parameters": {"a": 1}}', [F]),
        ("llama", '<|python_tag|>{"type": "function", "name": "get_f", "parameters": {"a": 1}}<|eom_id|>', [F]),
        ("llama", '{"name": "g", "parameters": {}}; {"name": "get_f", "parameters": {"a": 1}}', [F, G]),
        ("llama", '<function=get_f>{"a": 1}</function>', [F]),
        ("mistral", '[TOOL_CALLS] [{"name": "get_f", "arguments": {"a": 1}, "id": "abc"}]', [F]),
        ("mistral", '[TOOL_CALLS]get_f[ARGS]{"a": 1}[TOOL_CALLS]g[CALL_ID]a1b2[ARGS]{}', [F, G]),
    ],
)
def test_one_setting_reads_and_asks_for_a_familys_syntax(syntax, completion, answer):
    run = compose(f"reward.call_syntax={syntax}", "reward=tool_call_graded", "reward.strict=false")
    row = example(*answer)
    assert run.build_scorer().score(completion, row).total == 2.5
    assert "<tool_call>" not in tools_text(run, [row])
    assert not judge(completion, row).correct
    assert judge(f"Sure. {completion}", row, syntax).mistake == "format"
    assert judge(completion[:-14], row, syntax).mistake in ("malformed", "wrong_tool")


@pytest.mark.parametrize(
    ("calls", "reward"),
    [([F], 1), ([F | {"arguments": {"a": 2}}], 0.5), ([G], 0), ([F | {"name": "f"}], 0), ([F, G], 0), ([], 0)],
)
def test_name_match_takes_no_suffix_and_no_extra_call(calls, reward):
    assert name_match(write_calls(calls, "tagged"), example(F)) == reward


PIECES = ["[TOOL_CALLS]", "[ARGS]", "<function=f>", "<|python_tag|>", "</tool_call>", '{"name":', '"f"', *'{}[];, "1']
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)
VALUES = st.recursive(
    TEXT | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5
)
CALLS = st.fixed_dictionaries(
    {"name": st.sampled_from(["f", "a.b-c"]), "arguments": st.dictionaries(TEXT, VALUES, max_size=3)}
)


@given(st.lists(CALLS, min_size=1, max_size=3), st.sampled_from(SYNTAXES))
def test_any_calls_are_read_as_they_were_written(calls, syntax):
    reply = parse_reply(write_calls(calls, syntax), syntax)
    assert reply.clean
    assert [{"name": call.name, "arguments": call.arguments} for call in reply.calls] == calls


@given(TEXT, st.sampled_from(SYNTAXES))
def test_any_text_scores_within_bounds(text, syntax):
    assert -0.31 < call_format(text, example(F), syntax) <= 1
