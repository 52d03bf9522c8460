"""Exports behind a real llama-server, and behind Ollama."""

import json
import shlex

import openai
import pytest
import torch
from transformers import AutoTokenizer

from grpo_recipes import Example
from grpo_recipes.chat.forms import as_functions, calling
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.evaluation.endpoint_messages import for_server
from grpo_recipes.export.gguf_file import obstacle, write_gguf
from grpo_recipes.export.template import serving_template
from grpo_recipes.run.chat_style import settle_style
from tests.support import families, models, ollama, runs
from tests.support.llama_server import post, serving

pytestmark = pytest.mark.slow
TOOL = {
    "name": "f",
    "description": "Zoë's <b> 🙂",
    "parameters": {"type": "object", "properties": {"b": {"type": "number", "default": 0.5}, "a": {"type": "string"}}},
}
CALLS = [{"name": "f", "arguments": {"b": 2, "a": 'é"'}}, {"name": "f", "arguments": {}}]
RESULTS = [{"role": "tool", "content": "1"}, {"role": "tool", "content": "2"}]
ASKED = [{"role": "user", "content": "Go."}]
CONVERSATIONS = [ASKED, [{"role": "system", "content": "Be brief."}, *ASKED, calling(CALLS), *RESULTS]]
TEXT = "It's 12345.60 € in  São Paulo;\n\n\tdon't 北京 🙂  7\r\n<tool_call>\n{\"a_b\": [1]}<|im_end|>"


def real_tokenizer(family):
    if family != "qwen3":
        return AutoTokenizer.from_pretrained(
            f"HuggingFaceTB/{'SmolLM3-3B' if family == 'smollm3' else 'SmolLM2-135M-Instruct'}"
        )
    from transformers import Qwen2Tokenizer

    # Qwen's way of splitting text and its template, over SmolLM3's words.
    words = json.loads(real_tokenizer("smollm3").backend_tokenizer.to_str())["model"]
    tokenizer = Qwen2Tokenizer(vocab=words["vocab"], merges=list(map(tuple, words["merges"])))
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.chat_template = families.template("qwen3")
    return tokenizer


@pytest.mark.needs("llama-server")
@pytest.mark.parametrize(
    ("family", "overrides"), [("llama", ["prompt.tool_style=brief"]), ("smollm3", []), ("qwen3", [])]
)
def test_llama_cpp_has_the_prompts_tokens_and_probabilities_of_transformers(downloads, tmp_path, family, overrides):
    tokenizer = real_tokenizer(family)
    shape = {"no_rope_layer_interval": 4, "num_hidden_layers": 4} if family == "smollm3" else {}
    model = models.make_model(family, vocab_size=len(tokenizer) + 3, **shape).eval()
    run = settle_style(runs.compose(*overrides), tokenizer)
    renderer = PromptRenderer(tokenizer, run, tools_text(run, []) + " 'ü' \\ {{ 1 }} %}")
    tokenizer.chat_template = serving_template(renderer)
    assert not obstacle(model.config, tokenizer)
    write_gguf(tmp_path / "m.gguf", "m", model, tokenizer, [tokenizer.eos_token_id], "f32")
    with serving(tmp_path, "--model", "m.gguf", "--jinja", "--ctx-size", 1024, "-ctk", "f32", "-ctv", "f32") as url:
        for row in (Example("0", messages, tools) for messages in CONVERSATIONS for tools in ([TOOL], [])):
            request = {"messages": for_server(row), "tools": as_functions(row.tools)}
            assert post(f"{url}/apply-template", request)["prompt"] == renderer.render(row)
        tokens = tokenizer.encode(TEXT, add_special_tokens=False)
        assert post(f"{url}/tokenize", {"content": TEXT, "add_special": True})["tokens"] == tokens
        answer = post(f"{url}/completion", {"prompt": tokens, "n_predict": 1, "n_probs": 20})
    theirs = {top["id"]: top["logprob"] for top in answer["completion_probabilities"][0]["top_logprobs"]}
    ours = model(torch.tensor([tokens])).logits[0, -1].log_softmax(-1)
    assert list(theirs.values()) == pytest.approx(ours[list(theirs)].tolist(), abs=2e-3)
    assert ours.topk(1).indices.item() == next(iter(theirs))


@pytest.fixture(scope="module")
def caller(tmp_path_factory):
    """A run whose tiny model has learned one call by heart, and one answer to its result."""
    root = tmp_path_factory.mktemp("caller")
    tokenizer = families.byte_tokenizer(families.template("smollm2"))
    shape = {"vocab_size": len(tokenizer), "hidden_size": 64, "intermediate_size": 128, "initializer_range": 0.02}
    models.make_model("llama", eos_token_id=tokenizer.eos_token_id, **shape).save_pretrained(root / "model")
    tokenizer.save_pretrained(root / "model")
    call = calling([{"name": "calculator", "arguments": {"expression": "6*7"}}])
    turns = [call, {"role": "tool", "content": "42"}, {"role": "assistant", "content": "42"}]
    rows = [{"question": f"Sum {chr(97 + n)}?", "answer": "42", "demonstration": turns} for n in range(20)]
    data = ["dataset=file", f"dataset.path={runs.write_jsonl(root / 'rows.jsonl', rows)}", "dataset.task=text"]
    method = ["method=sft", "strategy=full", "sft.max_steps=150", "sft.learning_rate=1e-2", "sft.save_steps=150"]
    small = ["batch.prompts_per_step=1", "eval.size=4", "prompt.tool_style=brief", "prompt.tools_text='{tools}'"]
    task = [
        "tools=calculator",
        "reward=orchestrator",
        "reward.marked_answers=false",
        "check.ignore=[rewards]",
        "trainer.activation_checkpointing=false",
    ]
    folder = runs.train(f"model.id={root}/model", f"output_dir={root}/run", *data, *method, *small, *task)
    assert folder.read_evaluation()["after"]["accuracy"] == 1
    return folder


def command_in_card(folder, program):
    return next(
        shlex.split(line) for line in (folder / "README.md").read_text().splitlines() if line.startswith(program)
    )


@pytest.mark.needs("llama-server", "llama-quantize")
@pytest.mark.parametrize("quantize", [[], ["quantize=q8_0"], ["quantize=Q5_0"]])
def test_the_cards_command_serves_proper_tool_calls(caller, cli, tmp_path, quantize):
    cli("export", caller.path, tmp_path / "small", "format=gguf", *quantize)
    (file,) = (tmp_path / "small").glob("*.gguf")
    assert f"FROM ./{file.name}\n" in (tmp_path / "small/Modelfile").read_text()
    assert (file.stat().st_size < 300_000) == bool(quantize)
    row = caller.read_split("test")[0].example
    with serving(tmp_path / "small", *command_in_card(tmp_path / "small", "llama-server")[1:]) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
        reply = client.chat.completions.create(model="small", messages=row.messages, tools=as_functions(row.tools))
        printed = cli("eval", caller.path, f"eval.endpoint={url}/v1", f"output_dir={tmp_path}/unused")
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("calculator", {"expression": "6*7"})
    assert not reply.choices[0].message.content
    assert "the same verdict as the run's own answers on all 4 held-out rows" in printed


@pytest.mark.needs("ollama", "bwrap")
def test_ollama_has_the_training_prompt_and_delivers_the_call(caller, cli, tmp_path):
    cli("export", caller.path, tmp_path / "small", "format=gguf")
    row = caller.read_split("test")[0]
    asked = {"messages": row.example.messages, "tools": as_functions(row.example.tools)}
    request = {"model": "small", "stream": False, **asked}
    create = command_in_card(tmp_path / "small", "ollama create")
    shown, reply = ollama.chat(tmp_path / "small", create, [request | {"_debug_render_only": True}, request])
    assert shown["_debug_info"]["rendered_template"] == row.prompt
    (call,) = reply["message"]["tool_calls"]
    assert (call["function"]["name"], call["function"]["arguments"]) == ("calculator", {"expression": "6*7"})
    assert not reply["message"]["content"]


def test_another_model_goes_to_the_persons_converter(finished, cli, tmp_path):
    export = ["export", finished().path, tmp_path / "out", "format=gguf"]
    assert "its tokenizer is unusual. Add converter=" in cli(*export, status=2)
    assert "there is no" in cli(*export, f"converter={tmp_path}", status=2)
    assert "Did you mean q4_k_m" in cli(*export, "quantize=q4km", status=2)
    script = tmp_path / "convert_hf_to_gguf.py"
    script.write_text("raise SystemExit('Model X is not supported')")
    assert "Model X is not supported" in cli(*export, f"converter={tmp_path}", status=2)
    assert not (tmp_path / "out").exists()
    script.write_text(
        "import os, sys; open(sys.argv[3], 'w').write(repr([os.listdir(sys.argv[1]), sys.argv[2::2], sys.argv[5]]))"
    )
    cli(*export, f"converter={script}", "quantize=q8_0")
    given = (tmp_path / "out/out-Q8_0.gguf").read_text()
    assert all(
        word in given for word in ("model.safetensors", "chat_template.jinja", "['--outfile', '--outtype'], 'q8_0'")
    )
