"""Starts real runs and reads what they leave. Importing it does not import torch, which many tests never need."""

import itertools
import json
import os
import time

import psutil

import grpo_recipes
from grpo_recipes.store.files import read_lines
from tests.support import forking
from tests.support.models import CONFIG_DIR

TWO_RANKS = ("backend.processes=2", "trainer.beta=0.01")
ZERO3 = ("strategy=zero3", *TWO_RANKS)


def compose(*overrides):
    return grpo_recipes.compose(*map(str, overrides), config_dir=CONFIG_DIR)


def train(*overrides, status="finished"):
    run = compose(*overrides)
    result = run.launch()
    assert result.status == status, f"{result.reason}\n{run.folder.log.read_text()[-4000:]}"
    return run.folder


def start_command(*arguments, **environment):
    """The command in a process of its own. It starts its workers through torchrun, which is forked too."""
    return forking.Program(
        "grpo_recipes", f"--config-dir={CONFIG_DIR}", *arguments, environment=os.environ | environment
    )


def wait_until(condition, process=None, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)


def wait_for_line(text, cli, folder):
    """In the log of a remote job."""
    wait_until(lambda: text in cli("logs", folder.path) or not folder.is_unfinished(), seconds=400, pause=0.3)
    assert text in folder.read_log()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def weights(folder):
    from safetensors.torch import load_file

    (file,) = folder.model.glob("*.safetensors")
    return load_file(file)


def untimed_metrics(folder):
    lines = [*folder.sft.read(), *folder.read_metrics()]
    return [{key: value for key, value in line.items() if not key.endswith("_time")} for line in lines]


def untimed_evaluation(folder):
    evaluation = folder.read_evaluation()
    return evaluation and evaluation | {"stages": [stage | {"seconds": 0} for stage in evaluation["stages"]]}


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def file_contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != ".lock"}


def assert_plain_libraries_repeat_the_evaluation(folder):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    loader = AutoPeftModelForCausalLM if (folder.model / "adapter_config.json").exists() else AutoModelForCausalLM
    model, tokenizer = loader.from_pretrained(folder.model), AutoTokenizer.from_pretrained(folder.model)
    for sample in read_lines(folder.samples)[:5]:
        inputs = tokenizer(sample["prompt"], return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, inputs.input_ids.size(1) :]
        assert tokenizer.decode(output).removesuffix("<end>").strip() == sample["after"]["completion"]


def assert_same_run(actual, expected):
    import torch

    assert untimed_metrics(actual) == untimed_metrics(expected)
    torch.testing.assert_close(weights(actual), weights(expected), rtol=0, atol=0)
    assert actual.grpo.read_groups() == expected.grpo.read_groups()
    assert untimed_evaluation(actual) == untimed_evaluation(expected)


def environment_for_installs():
    """Without the guard, since a package index is not on loopback."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def stored_settings(folder):
    return grpo_recipes.Run.from_folder(folder).to_settings()


def join_conversations(folder):
    """Makes the stored test rows turns of one conversation."""
    rows = folder.read_split("test")
    for earlier, row in itertools.pairwise(rows):
        row.example.messages[:0] = [*earlier.example.messages, {"role": "assistant", "content": "yes"}]
    folder.write_split("test", rows)
