"""A model family is one file in chat/families/."""

import sys

import pytest

from grpo_recipes import Example, InputError, compose
from grpo_recipes.chat import families
from grpo_recipes.chat.forms import as_functions, calling, with_call_ids
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.data.parsing.text_calls import calls_in_text
from grpo_recipes.export.response import response_template
from grpo_recipes.export.template import serving_template
from grpo_recipes.rewards.tool_call import judge
from grpo_recipes.run.chat_style import settle_style
from tests.support.families import byte_tokenizer, template

MODULE = r"""
from grpo_recipes.chat.family import Family, as_json
from grpo_recipes.chat.translation import JsonAfterHeader

HEADER = r'@use "(?P<name>\w+)" with '
SYNTAXES = {
    "acme": Family(
        write=lambda name, arguments: f"@use {as_json(name)} with {as_json(arguments)};",
        is_portable=True,
        translate=JsonAfterHeader(HEADER, is_delivered=lambda header, arguments: True, marks="@use"),
        mark="@use",
        calls_field=lambda end: {
            "open_pattern": HEADER,
            "close_pattern": r";\s*",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
        vllm_parser="acme",
    )
}
"""
TOOLS = [{"name": "weather", "parameters": {"type": "object", "properties": {"city": {"type": "string"}}}}]
CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
ASKED = [{"role": "user", "content": "Rain?"}]
ROW = Example("0", ASKED, TOOLS, [CALL])
REPLY = '@use "weather" with {"city": "Oslo"};'


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The file lies in a second folder of the package, so that other tests do not meet it."""
    (tmp_path / "acme.py").write_text(MODULE)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path)])
    monkeypatch.setitem(families.FAMILIES, "acme", families.find_families()["acme"])
    yield compose("reward.call_syntax=acme")
    del sys.modules[families.acme.__name__], families.acme


@pytest.fixture
def tokenizer():
    return byte_tokenizer(template("smollm2"))


@pytest.fixture
def renderer(run, tokenizer):
    return PromptRenderer(tokenizer, settle_style(run, tokenizer), tools_text(run, [ROW]))


@pytest.mark.parametrize("setting", ["reward.call_syntax", "reward.judge.syntax"])
def test_without_its_file_the_name_is_refused(setting):
    with pytest.raises(InputError, match=f"{setting}=acme: not a known value. Choose from: auto, functiongemma"):
        compose(f"{setting}=acme")


def test_the_settings_accept_it(run):
    assert run.reward.call_syntax == "acme"


def test_prompts_teach_it(renderer):
    assert '@use "open_door" with {"color": "red"};' in renderer.render(ROW)


def test_the_judge_reads_it(run):
    scorer = run.build_scorer()
    assert scorer.score(REPLY, ROW).verdict.correct
    assert scorer.score(REPLY.replace("Oslo", "Rome"), ROW).verdict.mistake == "wrong_arguments"


def test_its_mark_is_no_way_to_decline_in_another_syntax(run):
    none_fits = Example("0", ASKED, TOOLS, [])
    assert judge("I would use something else", none_fits, "hermes").correct
    assert not judge("I would @use something else", none_fits, "hermes").correct


def test_logs_are_read_in_it(run):
    assert calls_in_text(f"One moment. {REPLY}", []) == ("One moment.", [CALL])


def test_the_exported_response_template_parses_it(renderer, tokenizer):
    response = response_template(renderer, [tokenizer.eos_token])
    message = tokenizer.parse_response(REPLY + tokenizer.eos_token, response, prefix=renderer.render(ROW))
    assert [call["function"] for call in message["tool_calls"]] == [CALL]


def test_the_exported_chat_template_writes_it(renderer, tokenizer):
    messages = [*ASKED, calling([CALL, CALL]), {"role": "tool", "content": "Dry."}]
    options = {"chat_template": serving_template(renderer), "tokenize": False, "add_generation_prompt": True}
    served = tokenizer.apply_chat_template(with_call_ids(messages), as_functions(TOOLS), **options)
    assert f"{REPLY}\n{REPLY}" in served
    assert served == renderer.render(Example("0", messages, TOOLS))
