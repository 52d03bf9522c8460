import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example, compose
from grpo_recipes.chat import calls
from grpo_recipes.rewards.tool_call import call_format, exact_match, judge, partial_credit

F = {"name": "f", "arguments": {"a": 5, "b": "x"}}
G = {"name": "g", "arguments": {}}
TOOLS = [{"name": "f"}, {"name": "g"}]


def example(*answer):
    return Example("0", [{"role": "user", "content": "?"}], TOOLS, list(answer))


def tag(value):
    return f"<tool_call>{value if isinstance(value, str) else json.dumps(value)}</tool_call>"


def f(**arguments):
    return tag({"name": "f", "arguments": arguments})


@pytest.mark.parametrize(
    ("completion", "answer"),
    [
        (tag(F), [F]),
        (json.dumps(F), [F]),
        (f"\n <tool_call>\n{json.dumps(F)}\n</tool_call>\n", [F]),
        (f(b="x", a=5.0), [F]),
        (tag({"name": "g"}), [G]),
        (tag(G) + "\n" + tag(F), [F, G]),
        (tag([G, F]), [F, G]),
        (f"<think>Perhaps {tag(G)}</think>\n{tag(F)}", [F]),
        (f(a="</tool_call>"), [{"name": "f", "arguments": {"a": "</tool_call>"}}]),
        ("No tool fits.", []),
    ],
)
def test_right_and_clean(completion, answer):
    row = example(*answer)
    assert (exact_match(completion, row), call_format(completion, row), partial_credit(completion, row)) == (1, 1, 1)


@pytest.mark.parametrize(
    ("completion", "answer", "mistake"),
    [
        (f(a="5", b="x"), [F], "wrong_arguments"),
        (f(a=True), [{"name": "f", "arguments": {"a": 1}}], "wrong_arguments"),
        (f(a=[2, 1]), [{"name": "f", "arguments": {"a": [1, 2]}}], "wrong_arguments"),
        (f(a=5), [F], "wrong_arguments"),
        (f(a=5, b="x", c=None), [F], "wrong_arguments"),
        (tag(G), [F], "wrong_tool"),
        (tag(F) * 2, [F], "wrong_tool"),
        (tag(F), [], "needless_call"),
    ],
)
def test_wrong_but_clean(completion, answer, mistake):
    row = example(*answer)
    assert (exact_match(completion, row), call_format(completion, row)) == (0, 1 if answer else 0)
    assert judge(completion, row).mistake == mistake


@pytest.mark.parametrize(
    ("completion", "base", "mistake"),
    [
        (f"Sure! {tag(F)}", 0.2, "format"),
        (tag(F) + tag("{broken"), 0.2, "format"),
        (tag(F) + " " + "x" * 5000, 0.2, "format"),
        (f"```json\n{json.dumps(F)}\n```", 0, "format"),
        (tag("{broken"), 0, "malformed"),
        (tag('{"name": "f", "arguments": {"a": NaN}}'), 0, "malformed"),
        (tag('{"name": "f", "arguments": {"a": ' + "[" * 500 + "]" * 500 + "}}"), 0, "malformed"),
        ('The "name" is f', 0, "no_call"),
        ("I cannot.", -0.2, "no_call"),
        ("", -0.2, "no_call"),
        (f"<think>{tag(F)}", -0.2, "no_call"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_unclean(completion, base, mistake):
    verdict = judge(completion, example(F))
    assert (verdict.correct, verdict.lenient, verdict.mistake) == (False, mistake == "format", mistake)
    assert call_format(completion, example(F)) == pytest.approx(base - min(len(completion), 2000) / 20000)


def test_partial_credit_rises_with_each_thing_that_is_right():
    ladder = [
        tag(G),
        tag(F | {"name": "g"}),
        f(),
        f(a=1),
        f(a=1, b="y"),
        f(a=5, b="y"),
        f(a=5, b="x"),
    ]
    credits = [partial_credit(completion, example(F)) for completion in ladder]
    assert credits == sorted(set(credits))
    assert (credits[0], credits[-1]) == (0, 1)


def total(completion, row, *overrides):
    return compose("reward=tool_call_graded", *overrides).build_scorer().score_all([completion], [row])[0].total


NAMES = st.sampled_from(["f", "g", "ff", "unlisted"])
ARGUMENTS = st.dictionaries(st.sampled_from("abc"), st.sampled_from([5, "x", 1, "y"]))


@given(NAMES, ARGUMENTS)
def test_mending_any_one_part_of_a_wrong_call_earns_more_and_another_wrong_name_does_not(name, arguments):
    def credit(name, arguments):
        return partial_credit(tag({"name": name, "arguments": arguments}), example(F))

    earned = credit(name, arguments)
    if name != "f":
        assert credit("f", arguments) > earned
        assert credit("g", arguments) == credit("unlisted", arguments) == earned
    if "c" in arguments and arguments["c"] not in (5, "x"):
        assert credit(name, {key: arguments[key] for key in arguments.keys() - {"c"}}) >= earned
    for key, right in F["arguments"].items():
        if arguments.get(key) not in (5, "x"):
            # A right value under an invented key is mended by moving it.
            others = {other: value for other, value in arguments.items() if (other, value) != ("c", right)}
            assert credit(name, others | {key: right}) > earned


def test_where_no_call_is_right_all_wrong_replies_earn_the_same():
    replies = [tag(F), tag(G), f"Sure! {tag(F)}", json.dumps(F), tag("{broken"), ""]
    assert {call_format(reply, example()) + partial_credit(reply, example()) for reply in replies} == {0}


def test_a_stored_run_keeps_its_credit_for_wrong_calls():
    earlier = "reward.credit_wrong_calls=true"
    assert (total(tag(G), example(F)), total(tag(G), example(F), earlier)) == pytest.approx((0.5, 0.6))
    assert (total(tag(G), example()), total(tag(G), example(), earlier)) == (0, 0.5)


def test_listing_many_calls_dilutes_the_credit():
    assert partial_credit(tag(F) * 4, example(F)) == 0.25


PIECES = ["<tool_call>", "</tool_call>", "<think>", "</think>", *'{}[]",:\\ ', '"name"', '"arguments"', "1e999", tag(F)]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.sampled_from([[], [F], [F, G]]))
def test_any_text_scores_within_bounds(completion, answer):
    row = example(*answer)
    assert -0.31 < call_format(completion, row) <= 1
    assert exact_match(completion, row) <= partial_credit(completion, row) <= 1


@pytest.mark.parametrize(
    "piece", ["<tool_call>", "<tool_call>[", '{"name": ', '{"name": "f"} ', tag(F), tag("{"), "[", "9", '{"name":"']
)
def test_parsing_reads_each_character_a_bounded_number_of_times(monkeypatch, piece):
    read, decode = [], calls.STRICT_JSON.raw_decode

    def counting(text, start):
        try:
            value, end = decode(text, start)
        except (ValueError, RecursionError):
            read.append(len(text))  # Building the error counts the lines from the start.
            raise
        read.append(end - start)
        return value, end

    monkeypatch.setattr(calls.STRICT_JSON, "raw_decode", counting)
    completion = piece * 20000
    assert not judge(completion, example(F)).correct
    assert 0 < sum(read) <= 12 * len(completion)
