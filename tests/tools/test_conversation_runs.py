"""Logged conversations in training, behind a server and in the exported template."""

import json

import pytest
from transformers import AutoTokenizer

from grpo_recipes.chat.forms import as_functions, with_call_ids
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.sharing.log_probs import IGNORED
from grpo_recipes.evaluation.endpoint_messages import for_server
from grpo_recipes.export.gguf_file import write_gguf
from grpo_recipes.export.template import serving_template
from grpo_recipes.run.chat_style import settle_style
from grpo_recipes.run.limits import fit_limits
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import read_json
from grpo_recipes.training.gold import GoldAnswers
from tests.support import chat_server, families, llama_server, models, runs
from tests.support.conversations import DESK, asking, calls, cancelling, logged, says, user


def dataset(folder, rows):
    return ["dataset=file", f"dataset.path={runs.write_jsonl(folder / 'log.jsonl', rows)}", DESK]


def taught(folder, tokenizer):
    """A conversation with a greeting and a failed call: its example, the renderer, and the tokens of SFT."""
    opening = says("Welcome."), user("Cancel 5."), calls("look", "Error: no such order", order=50)
    rest = calls("look", '{"status": "open"}', order=5), says("Sure?"), user("Yes."), calls("cancel", order=5)
    run = settle_style(runs.compose(*dataset(folder, [logged(1, *opening, *rest, says("END"))])), tokenizer)
    (example,) = run.load_examples().examples
    run = fit_limits(run, [example], tokenizer)
    renderer = PromptRenderer(tokenizer, run, tools_text(run, []))
    gold = GoldAnswers(run, [RenderedExample(example, renderer.render(example))], tokenizer)
    assert gold.usable == [0]
    return example, renderer, gold.row(0)


def test_sft_reads_the_whole_conversation_and_learns_only_its_good_turns(tmp_path):
    tokenizer = families.tokenizer_of("qwen3")
    row = taught(tmp_path, tokenizer)[2]
    learned = tokenizer.decode(row.labels[row.labels != IGNORED])
    assert '{"order": 50}' in tokenizer.decode(row.tokens)
    assert sum(row.opens_reply) == 4
    assert all(text in learned for text in ('"look"', "Sure?", '"cancel"', "END"))
    assert not any(text in learned for text in ("50", "Welcome", "Yes.", "open"))


@pytest.mark.parametrize("name", ["qwen3", "qwen3_coder", "glm4_7", "gemma4", "llama3_1"])
def test_the_exported_template_renders_a_history_as_training_did(tmp_path, name):
    tokenizer = families.tokenizer_of(name)
    example, renderer, row = taught(tmp_path, tokenizer)
    history = with_call_ids([*example.messages, *example.demonstration[:-1]])
    options = {"chat_template": serving_template(renderer), "tokenize": False, "add_generation_prompt": True}
    served = tokenizer.apply_chat_template(history, as_functions(example.tools), **options)
    assert served == tokenizer.decode(row.tokens).rpartition("END")[0]


@pytest.mark.needs("llama-server")
@pytest.mark.parametrize("name", ["smollm2", "qwen3"])
def test_llama_server_renders_a_history_as_training_did(downloads, tmp_path, name):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    if name != "smollm2":
        tokenizer.chat_template = families.template(name)
    example, renderer, row = taught(tmp_path, tokenizer)
    tokenizer.chat_template = serving_template(renderer)
    model = models.make_model("llama", vocab_size=len(tokenizer))
    write_gguf(tmp_path / "m.gguf", "m", model, tokenizer, [tokenizer.eos_token_id], "f32")
    history = for_server(type(example)("1", [*example.messages, *example.demonstration[:-1]]))
    with llama_server.serving(tmp_path, "--model", "m.gguf", "--jinja", "--ctx-size", 1024) as url:
        request = {"messages": history, "tools": as_functions(example.tools)}
        served = llama_server.post(f"{url}/apply-template", request)["prompt"]
    trained = tokenizer.decode(row.tokens).rpartition("END")[0]
    assert served.removeprefix(tokenizer.bos_token) == trained.removeprefix(tokenizer.bos_token)


def hasty_agent(request):
    """It looks the order up, and cancels an odd one without waiting for the user to agree."""
    messages = request["messages"]
    order = int(messages[0]["content"].split()[-1].rstrip(".?"))
    last = messages[-1]["content"]
    name = None
    if len(messages) == 1:
        name = "look"
    elif messages[0]["content"].startswith("Cancel") and last == ("open" if order % 2 else "Yes."):
        name = "cancel"
    if not name:
        return {"content": "All right."}
    function = {"name": name, "arguments": json.dumps({"order": order})}
    return {"tool_calls": [{"id": "c", "type": "function", "function": function}]}


@pytest.mark.slow
def test_a_run_trains_on_conversations_and_a_server_is_judged_on_the_same_ones(tmp_path, cli):
    model = models.write_caller(tmp_path / "model")
    rows = [*map(cancelling, range(20)), *map(asking, range(20, 30))]
    sizes = ["sft.max_steps=2", "trainer.max_steps=1", "trainer.num_generations=2", "batch.prompts_per_step=2"]
    settings = [f"model.id={model}", f"output_dir={tmp_path}/run", "method=sft_grpo", "eval.size=12", *sizes]
    folder = runs.train(*dataset(tmp_path, rows), *settings)
    assert Run.from_folder(folder).tools.max_turn_tokens
    assert "rewards/conversation/mean" in folder.read_metrics()[0]
    assert folder.read_evaluation()["after"]["harmful_writes"]["n"] == 12
    assert "Harmful writes" in folder.report.read_text()
    assert "finished" in cli(*dataset(tmp_path, rows), *settings).lower()

    with chat_server.serving(hasty_agent) as server:
        output = cli("eval", folder.path, server.setting, f"output_dir={tmp_path}/served")
    ids = [row.example.id for row in folder.read_split("test")]
    writing = [name for name in ids if name.startswith("cancel")]
    hasty = sum(int(name[-1]) % 2 for name in writing)
    idle = 12 - len(writing)
    assert hasty
    after = read_json(tmp_path / "served/eval.json")["after"]
    assert (after["correct"], after["harmful_writes"]["count"]) == (12 - hasty, hasty)
    assert f"{len(writing) - hasty} of {len(writing)} that write, and {idle} of {idle} that write nothing" in output
    assert f"A harmful write was made in {hasty} of 12 conversations" in output
