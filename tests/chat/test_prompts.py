from pathlib import Path

import pytest
import trl
from transformers import AutoTokenizer

from grpo_recipes import Example, InputError, compose
from grpo_recipes.chat.prompts import PromptRenderer, decode_completion, encode_prompts, tools_text
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.prepare import TOO_LONG, prepare_data
from tests.support.models import make_tokenizer

TOOL = {"name": "ring_bell", "description": "See /think and {tools}.", "parameters": {}}
ROW = Example("0", [{"role": "user", "content": "Ring it."}], [TOOL], [{"name": "ring_bell", "arguments": {"n": 917}}])


@pytest.fixture(params=["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B", "qwen3"])
def tokenizer(request, downloads):
    if request.param == "qwen3":
        return make_tokenizer((Path(trl.__file__).parent / "chat_templates/qwen3.jinja").read_text())
    return AutoTokenizer.from_pretrained(request.param)


def render(tokenizer, *overrides, row=ROW):
    return PromptRenderer(tokenizer, compose(*overrides), tools_text(compose(*overrides), [row])).render(row)


def test_the_tools_reach_the_model_once_and_the_answer_does_not(tokenizer):
    prompt = render(tokenizer)
    assert prompt.count('"name": "ring_bell"') == 1
    assert "Ring it." in prompt
    assert "917" not in prompt


def test_thinking_is_one_setting_and_the_date_is_fixed(tokenizer):
    off, on = render(tokenizer), render(tokenizer, "model.thinking=true")
    if "enable_thinking" in tokenizer.chat_template:
        assert off.rstrip().endswith("</think>")
        assert not on.rstrip().endswith("</think>")
    assert ("01 January 2026" in off) == ("strftime_now" in tokenizer.chat_template)


@pytest.mark.parametrize("place", ["request", "system", "description", "result"])
def test_a_control_token_in_peoples_text_stays_text(tokenizer, place):
    def controls(text):
        parts = dict.fromkeys(["request", "system", "description", "result"], "a") | {place: f"a {text} b"}
        roles = {"system": "system", "request": "user", "result": "tool"}
        messages = [{"role": role, "content": parts[name]} for name, role in roles.items()]
        prompt = render(tokenizer, row=Example("0", messages, [TOOL | {"description": parts["description"]}]))
        assert f"a {text} b" in prompt.replace("\u2060", "")
        return encode_prompts(tokenizer, [prompt])[0].count(tokenizer.eos_token_id)

    assert controls(tokenizer.eos_token) == controls("c")


def test_a_template_without_a_system_role_gets_the_tools_in_the_first_message():
    template = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"
    assert "ring_bell" in render(make_tokenizer(template))


def test_the_brief_style_lists_only_the_parameters_names():
    tool = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "b": True}}}
    prompt = render(make_tokenizer(), "prompt.tool_style=brief", row=Example("0", ROW.messages, [tool]))
    assert '{"name": "f", "description": "", "parameters": ["a", "b"]}' in prompt


def test_one_call_is_asked_for_only_where_every_answer_is_one():
    assert "exactly one" in tools_text(compose("augment.decline=0"), [ROW])
    assert "If no tool fits" in tools_text(
        compose("augment.decline=0"), [ROW, Example("1", ROW.messages, ROW.tools, [])]
    )


def test_decoding_drops_the_stop_token_and_restores_an_opened_thinking_block():
    tokenizer = make_tokenizer()
    assert decode_completion(tokenizer, "assistant", [5, 1, 0], [0]) == "yes <unknown>"
    assert decode_completion(tokenizer, "assistant <think>\n", [5], [0]) == "<think>yes"


def prepare(*overrides):
    rows = [Example(str(n), [{"role": "user", "content": " ".join("a" * n)}]) for n in range(1, 21)]
    run = compose("batch.prompts_per_step=2", "eval.size=3", *overrides)
    return prepare_data(run, collect(rows, "test"), make_tokenizer(), [], for_training=True)


def test_long_prompts_are_dropped_and_counted_and_never_cut():
    data = prepare("prompt.max_tokens=13")
    assert data.summary()["dropped"] == {TOO_LONG: 10}
    rows = [row for split in data.splits.values() for row in split]
    assert sorted(row.prompt.split().count("a") for row in rows) == list(range(1, 11))


def test_too_few_rows_are_refused_with_the_cause():
    with pytest.raises(InputError, match=r"16 prompts are longer than prompt.max_tokens=7"):
        prepare("prompt.max_tokens=7")


def test_an_agent_that_has_replied_is_told_when_to_stop_even_if_only_its_calls_are_learned():
    call = {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": ROW.answer[0]}]}
    calling = [*ROW.messages, call, {"role": "tool", "content": "ok"}]
    replying = [*calling, {"role": "assistant", "content": "Done."}, *ROW.messages]
    run = compose("augment.decline=0")
    assert "exactly one" in tools_text(run, [Example("1", calling, ROW.tools, ROW.answer)])
    for row in (Example("1", replying, ROW.tools, ROW.answer), Example("1", calling, ROW.tools, [])):
        assert "When no further call is needed" in tools_text(run, [ROW, row])
        assert "exactly one" not in tools_text(run, [ROW, row])
