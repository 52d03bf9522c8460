"""Ollama switches thinking on wherever a model's parser has it, so a model that was trained without needs another."""

import pytest

from grpo_recipes import Example
from grpo_recipes.chat.forms import as_functions, calling
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.export.gguf_file import write_gguf
from grpo_recipes.export.ollama import modelfile
from grpo_recipes.run.chat_style import settle_style
from tests.support import families, models, ollama, runs

TYPES = {"city": "string", "days": "integer"}
PROPERTIES = {name: {"type": kind, "description": name} for name, kind in TYPES.items()}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOL = {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}
ASKED = [{"role": "user", "content": "Rain?"}]
CALLED = calling([{"name": "weather", "arguments": {"city": "São Paulo", "days": 3}}] * 2)
RESULT = {"role": "tool", "content": "Dry."}
CONVERSATIONS = [ASKED, [{"role": "system", "content": "Be brief."}, *ASKED, CALLED, RESULT, RESULT]]
MODEL_TYPES = {"qwen3_5_think": "qwen3_5", "glm4_7": "glm4_moe", "gemma4": "gemma4"}


def written(family, thinking):
    tokenizer = families.tokenizer_of(family)
    run = settle_style(runs.compose(f"model.thinking={thinking}"), tokenizer)
    renderer = PromptRenderer(tokenizer, run, tools_text(run, []))
    return renderer, modelfile("m.gguf", run, renderer, MODEL_TYPES[family], [])


@pytest.mark.parametrize(
    ("family", "thinking", "parser"),
    [
        ("qwen3_5_think", False, "qwen3-coder"),
        ("qwen3_5_think", True, "qwen3.5"),
        ("glm4_7", False, "glm-ocr"),
        ("glm4_7", True, "glm-4.7"),
        ("gemma4", False, "gemma4-no-thinking"),
        ("gemma4", True, "gemma4"),
    ],
)
def test_the_parser_thinks_only_if_training_did(family, thinking, parser):
    assert f"\nPARSER {parser}\n" in written(family, thinking)[1]


@pytest.mark.slow
@pytest.mark.needs("ollama", "bwrap")
@pytest.mark.parametrize("family", MODEL_TYPES)
def test_a_plain_request_gets_the_training_prompt(tmp_path, family):
    renderer, text = written(family, thinking=False)
    tokenizer = families.byte_tokenizer(families.template("smollm2"))
    model = models.make_model("llama", vocab_size=len(tokenizer), max_position_embeddings=4096)
    write_gguf(tmp_path / "m.gguf", "m", model, tokenizer, [tokenizer.eos_token_id], "f32")
    (tmp_path / "Modelfile").write_text(text)
    # Gemma's prompt is Ollama's own, which needs the ids that this conversation's results lack.
    conversations = CONVERSATIONS[:1] if family == "gemma4" else CONVERSATIONS
    request = {"model": "m", "stream": False, "_debug_render_only": True, "tools": as_functions([TOOL])}
    requests = [request | {"messages": messages} for messages in conversations]
    replies = ollama.chat(tmp_path, ["ollama", "create", "m", "--file", "Modelfile"], requests)
    for messages, reply in zip(conversations, replies, strict=True):
        served, trained = reply["_debug_info"]["rendered_template"], renderer.render(Example("0", messages, [TOOL]))
        assert served.removeprefix("<bos>") == trained.removeprefix("<s>")
