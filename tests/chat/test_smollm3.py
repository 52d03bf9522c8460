"""SmolLM3's template lists tools and explains calls, but drops those in a history."""

import pytest
from transformers import AutoTokenizer

from grpo_recipes import Example, InputError
from grpo_recipes.chat.forms import as_functions, calling
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.export.gguf_file import write_gguf
from grpo_recipes.export.ollama import modelfile
from grpo_recipes.export.template import serving_template
from grpo_recipes.run.chat_style import settle_style
from tests.support import families, models, ollama, runs

PROPERTIES = {"city": {"type": "string", "description": "Its name."}, "unit": {"type": "string", "enum": ["C", "F"]}}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [{"name": name, "description": "The forecast.", "parameters": PARAMETERS} for name in ("weather", "wind")]
ASKED = [{"role": "user", "content": "Rain?"}]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    *ASKED,
    calling([{"name": "weather", "arguments": {"city": "São Paulo"}}]),
    {"role": "tool", "content": "Dry."},
]


@pytest.fixture
def tokenizer(downloads):
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM3-3B")


def settled(tokenizer, *overrides):
    run = settle_style(runs.compose(*overrides), tokenizer)
    return run, PromptRenderer(tokenizer, run, tools_text(run, []))


def test_the_prompt_is_the_models_own_with_a_fixed_date(tokenizer):
    own = tokenizer.apply_chat_template(
        ASKED, as_functions(TOOLS), tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    prompt = settled(tokenizer)[1].render(Example("0", ASKED, TOOLS))
    assert prompt.partition("Reasoning Mode")[2] == own.partition("Reasoning Mode")[2]
    assert "01 January 2026" in prompt
    assert "door" not in prompt


def test_earlier_calls_survive_in_training_and_in_the_exported_template(tokenizer):
    _, renderer = settled(tokenizer)
    prompt = renderer.render(Example("0", HISTORY, TOOLS))
    assert '{"name": "weather", "arguments": {"city": "São Paulo"}}' in prompt
    assert prompt == tokenizer.apply_chat_template(
        HISTORY,
        as_functions(TOOLS),
        chat_template=serving_template(renderer),
        tokenize=False,
        add_generation_prompt=True,
    )


def test_a_stored_style_is_kept(tokenizer):
    assert "You can call these tools" in settled(tokenizer, "prompt.tool_style=schema")[1].render(
        Example("0", ASKED, TOOLS)
    )


def test_a_system_text_that_would_hide_the_tools_is_refused(tokenizer):
    row = Example("7", [{"role": "system", "content": "Be brief. /system_override"}, *ASKED], TOOLS)
    with pytest.raises(InputError, match="example 7 has /system_override"):
        settled(tokenizer)[1].render(row)


@pytest.mark.slow
@pytest.mark.needs("ollama", "bwrap")
def test_ollama_has_the_training_prompt(tokenizer, tmp_path):
    run, renderer = settled(tokenizer)
    small = families.byte_tokenizer(families.template("smollm2"))
    model = models.make_model("llama", vocab_size=len(small), max_position_embeddings=4096)
    write_gguf(tmp_path / "m.gguf", "m", model, small, [small.eos_token_id], "f32")
    (tmp_path / "Modelfile").write_text(modelfile("m.gguf", run, renderer, "smollm3", []))
    request = {"model": "m", "stream": False, "_debug_render_only": True, "tools": as_functions(TOOLS)}
    requests = [request | {"messages": messages} for messages in (ASKED, HISTORY)]
    replies = ollama.chat(tmp_path, ["ollama", "create", "m", "--file", "Modelfile"], requests)
    for messages, reply in zip((ASKED, HISTORY), replies, strict=True):
        assert reply["_debug_info"]["rendered_template"] == renderer.render(Example("0", messages, TOOLS))
