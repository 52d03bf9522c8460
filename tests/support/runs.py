"""Starts real runs and reads what they leave."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import grpo_recipes
from grpo_recipes.store.files import read_lines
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
    return subprocess.Popen(
        [sys.executable, "-m", "grpo_recipes", f"--config-dir={CONFIG_DIR}", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        # A background job ignores SIGINT, and Python leaves a signal ignored that it inherits so.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def wait_until(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def weights(folder):
    (file,) = folder.model.glob("*.safetensors")
    return load_file(file)


def untimed_metrics(folder):
    return [{key: value for key, value in line.items() if not key.endswith("_time")} for line in folder.read_metrics()]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def file_contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != ".lock"}


def assert_plain_libraries_repeat_the_evaluation(folder):
    loader = AutoPeftModelForCausalLM if (folder.model / "adapter_config.json").exists() else AutoModelForCausalLM
    model, tokenizer = loader.from_pretrained(folder.model), AutoTokenizer.from_pretrained(folder.model)
    for sample in read_lines(folder.samples)[:5]:
        inputs = tokenizer(sample["prompt"], return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0, inputs.input_ids.size(1) :]
        assert tokenizer.decode(output).removesuffix("<end>").strip() == sample["after"]["completion"]


def assert_same_run(actual, expected):
    assert untimed_metrics(actual) == untimed_metrics(expected)
    torch.testing.assert_close(weights(actual), weights(expected), rtol=0, atol=0)
    assert actual.read_evaluation() == expected.read_evaluation()


def environment_for_installs():
    """Without the guard, since a package index is not on loopback."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def stored_settings(folder):
    return grpo_recipes.Run.from_folder(folder).to_settings()
