"""A call is correct only if a server would deliver it."""

import ast
import json
import re
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_recipes import Example, compose
from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.families import write_calls
from grpo_recipes.rewards.tool_call import judge, name_match
from tests.support import runs

CALL = {"name": "f", "arguments": {}}
ROW = Example("0", [], [{"name": "f"}], [CALL])
TEXT = json.dumps(CALL)
UNDELIVERED = [TEXT, f"[{TEXT}]", f"<tool_call>[{TEXT}]</tool_call>", '<tool_call>{"name": "f"}</tool_call>']


@pytest.mark.parametrize("completion", UNDELIVERED)
def test_what_a_server_returns_as_text_is_right_only_with_the_format_forgiven(completion):
    scorer = compose("reward=tool_call_graded").build_scorer()
    score = scorer.score(completion, ROW)
    assert (score.verdict.correct, score.verdict.lenient, score.verdict.mistake) == (False, True, "format")
    worse, right = scorer.score(f"Try {TEXT}", ROW), scorer.score(f"<tool_call>{TEXT}</tool_call>", ROW)
    assert worse.total < score.total < right.total == 2.5
    assert name_match(completion, ROW, strict=True) == 0.5


@pytest.mark.parametrize("completion", UNDELIVERED)
@pytest.mark.parametrize("choice", ["reward.strict=false", "experiment=sagemaker_xlam"])
def test_the_published_table_stays(choice, completion):
    assert compose(choice).build_scorer().score(completion, ROW).total == 1.5


@pytest.mark.parametrize(
    ("syntax", "completion"),
    [
        ("llama", '{"name": "f"}'),
        ("llama", "<function=f>{}</function>"),
        ("mistral", "[TOOL_CALLS]f[ARGS]{}"),
        ("mistral", TEXT),
        ("mistral_args", f"[TOOL_CALLS][{TEXT}]"),
        ("qwen3_coder", f"<tool_call>{TEXT}</tool_call>"),
        ("gemma4", f"<tool_call>{TEXT}</tool_call>"),
        ("pythonic", f"<tool_call>{TEXT}</tool_call>"),
    ],
)
def test_a_form_that_the_familys_parser_does_not_take_is_a_mistake_of_format(syntax, completion):
    assert judge(completion, ROW, syntax).correct
    assert judge(completion, ROW, syntax, strict=True).mistake == "format"


@pytest.fixture(scope="module")
def hermes(tmp_path_factory):
    """vLLM's own class, from its wheel. What it imports from the rest of vLLM only holds data."""
    folder = tmp_path_factory.mktemp("vllm")
    options = ["--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_x86_64", f"--dest={folder}"]
    command = [sys.executable, "-m", "pip", "download", "--quiet", *options, "vllm==0.28.0"]
    subprocess.run(command, env=runs.environment_for_installs(), check=True)
    (wheel,) = folder.glob("*.whl")
    module = ast.parse(zipfile.ZipFile(wheel).read("vllm/tool_parsers/hermes_tool_parser.py"))
    wheel.unlink()
    imports = [node for node in module.body if isinstance(node, ast.ImportFrom) and node.module.startswith("vllm")]
    module.body = [node for node in module.body if node not in imports]
    names = dict.fromkeys((alias.name for node in imports for alias in node.names), SimpleNamespace)
    names |= {"init_logger": lambda name: SimpleNamespace(exception=lambda text: None)}
    exec(compile(module, "hermes_tool_parser.py", "exec"), names)
    parser = names["Hermes2ProToolParser"]

    def delivered(text):
        calls = parser.extract_tool_calls(parser, text, None).tool_calls
        return [{"name": call.function.name, "arguments": json.loads(call.function.arguments)} for call in calls]

    return delivered


WORDS = st.sampled_from(["", "x", "é\n", "<tool_call>", "</tool_call>", '"}'])
CALLS = st.fixed_dictionaries({"name": st.sampled_from("fg"), "arguments": st.dictionaries(WORDS, WORDS, max_size=1)})
GAPS = st.sampled_from(["", "\n", " \n"])
CHANGES = [
    *[json.dumps] * 4,
    lambda call: json.dumps(dict(reversed(call.items())), indent=1),
    lambda call: json.dumps(call | {"id": 1}),
    lambda call: json.dumps([call]),
    lambda call: json.dumps({"name": call["name"]}),
    lambda call: json.dumps({"name": call["name"], "parameters": call["arguments"]}),
    lambda call: json.dumps(call | {"arguments": json.dumps(call["arguments"])}),
    lambda call: json.dumps(call) * 2,
    lambda call: json.dumps(call)[:-1],
    repr,
]
TAGS = [
    *[("<tool_call>", "</tool_call>")] * 6,
    ("", ""),
    ("<tool_call>", ""),
    ("<tools>", "</tools>"),
    ("", "</tool_call>"),
]


@st.composite
def replies(draw):
    calls, text = draw(st.lists(CALLS, min_size=1, max_size=2)), ""
    for call in calls:
        opening, closing = draw(st.sampled_from(TAGS))
        text += opening + draw(GAPS) + draw(st.sampled_from(CHANGES))(call) + draw(GAPS) + closing + draw(GAPS)
    return calls, draw(st.sampled_from(["", "", "", "Sure. "])) + text


@pytest.mark.integration
@pytest.mark.xdist_group("vllm_wheel")
@settings(max_examples=1500)
@given(replies())
def test_strict_verdicts_agree_with_vllms_parser(hermes, reply):
    calls, text = reply
    theirs, ours = hermes(text), parse_reply(text, "hermes")
    # vLLM alone forgives the last closing tag. Words beside a call are delivered, and are a mistake all the same.
    is_closed = "<tool_call>" not in text.rpartition("</tool_call>")[2]
    only_blocks = not re.sub(r"(?s)<tool_call>.*?</tool_call>", "", text).strip()
    usable = bool(theirs) and all(isinstance(call["arguments"], dict) for call in theirs)
    assert ours.delivered == (usable and is_closed)
    assert not ours.delivered or [{"name": call.name, "arguments": call.arguments} for call in ours.calls] == theirs
    assert judge(text, Example("0", [], [], calls), "hermes", strict=True).correct == (theirs == calls and only_blocks)


@pytest.mark.integration
@pytest.mark.xdist_group("vllm_wheel")
@given(st.lists(CALLS, min_size=1, max_size=3))
def test_vllm_delivers_every_gold_text(hermes, calls):
    assert hermes(write_calls(calls, "hermes")) == calls
