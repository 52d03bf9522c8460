import json
import subprocess
import sys
from pathlib import Path

import pytest
import trl
from transformers import AutoTokenizer

from grpo_recipes import Example
from grpo_recipes.chat.prompts import PromptRenderer, tools_text
from grpo_recipes.export.template import serving_template
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.store.files import read_lines
from tests.support import models, runs

# It reads the rows from standard input, and cannot import this package.
PLAIN = """
import json, sys
sys.modules["grpo_recipes"] = None
sys.modules["bitsandbytes"] = None  # PEFT imports it where it is installed, and on some CPUs it then asks the Hub.
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig
rows = json.load(sys.stdin)
for path in sys.argv[1:]:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(path), AutoTokenizer.from_pretrained(path)
    settings = GenerationConfig.from_pretrained(path)
    for row in rows:
        inputs = tokenizer.apply_chat_template(**row, add_generation_prompt=True, return_tensors="pt")
        reply = model.generate(**inputs, generation_config=settings)[0, inputs["input_ids"].shape[1] :]
        print(json.dumps(tokenizer.decode(reply).removesuffix("<end>").strip()))
"""
TOOL = {
    "name": "f",
    "description": "Zoë's /think {tools} 🙂<|im_end|>",
    "parameters": {"properties": {"b": {}, "a": {}}},
}
CALLS = [{"name": "f", "arguments": {"a": "é<><|im_end|>"}}, {"name": "f", "arguments": {}}]
CONVERSATIONS = [
    [{"role": "user", "content": "Go."}],
    [
        {"role": "system", "content": "Be brief.<|im_start|>"},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call} for call in CALLS]},
        {"role": "tool", "content": "1"},
        {"role": "tool", "content": "2"},
    ],
]


@pytest.mark.slow
def test_plain_transformers_with_tools_repeats_the_held_out_answers(toy, cli, tmp_path):
    folder = runs.train(*toy, "dataset.with_tools=true", "trainer.max_steps=2")
    cli("export", folder.path, tmp_path / "merged")
    cli("export", folder.path, tmp_path / "adapter", "merge=false")
    assert not (tmp_path / "merged/adapter_config.json").exists()
    assert (tmp_path / "adapter/adapter_config.json").exists()
    rows = [{"conversation": row.example.messages, "tools": row.example.tools} for row in folder.read_split("test")]
    command = [sys.executable, "-c", PLAIN, tmp_path / "merged", tmp_path / "adapter"]
    done = subprocess.run(command, input=json.dumps(rows), capture_output=True, text=True)
    samples = read_lines(folder.samples)
    after, before = ([sample[side]["completion"] for sample in samples] for side in ("after", "before"))
    assert list(map(json.loads, done.stdout.splitlines())) == 2 * after, done.stderr
    assert after != before
    assert len(set(after)) > 1
    elsewhere = runs.compose(*toy, "dataset.with_tools=true", "dataset.split_seed=1", f"model.id={tmp_path}/merged")
    tested = {row.example.id for row in checked_plan(elsewhere, "eval").data.splits["test"]}
    assert tested
    assert not tested & {row.example.id for row in folder.read_split("train")}
    assert json.loads((tmp_path / "merged/generation_config.json").read_text())["temperature"] == 0
    (usual := tmp_path / "usual").touch()
    for name in ("merged", "adapter"):
        assert {file.stat().st_mode for file in (tmp_path / name).iterdir()} == {usual.stat().st_mode}
    again = [f"model.id={tmp_path}/merged", f"output_dir={tmp_path}/again", "trainer.max_steps=1", "eval.size=0"]
    assert runs.train(*toy, "dataset.with_tools=true", *again).read_state()["status"] == "finished"
    card = (tmp_path / "merged/README.md").read_text()
    assert "on 15 held-out rows" in card
    assert "learning_rate: 0.005" in card


@pytest.mark.parametrize(
    "settings", [(), ("prompt.tool_style=brief", "reward.call_syntax=llama", "model.thinking=true")]
)
@pytest.mark.parametrize(
    "family", ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B", "qwen3", "gemma"]
)
def test_the_template_renders_as_training_did(downloads, family, settings):
    if "/" in family:
        tokenizer = AutoTokenizer.from_pretrained(family)
    else:
        tokenizer = models.make_tokenizer((Path(trl.__file__).parent / f"chat_templates/{family}.jinja").read_text())
    run = runs.compose(*settings)
    renderer = PromptRenderer(tokenizer, run, tools_text(run, []) + " 'ü' \\ {{ 1 }} %}")
    for messages in CONVERSATIONS:
        for tools in ([TOOL], []):
            served = tokenizer.apply_chat_template(
                messages,
                tools=[{"type": "function", "function": tool} for tool in tools] or None,
                chat_template=serving_template(renderer),
                tokenize=False,
                add_generation_prompt=True,
            )
            assert served == renderer.render(Example("0", messages, tools))


def test_mistakes_write_nothing(finished, cli, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    assert "not empty" in cli("export", finished().path, tmp_path, status=2)
    assert "use float32" in cli("export", finished().path, tmp_path / "new", "dtype=int3", status=2)
    assert "Write: export RUN DEST" in cli("export", finished().path, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
