"""What generate.py runs with the release's Python. Here `grpo_recipes` and `tests` are the release's own."""

import inspect
import json
import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import grpo_recipes
from grpo_recipes.cli.main import run_command
from tests.support import aws, forking, models

RELEASE = Path(grpo_recipes.__file__).parents[1]
SAY_YES = ["--config-dir=mine", "experiment=say_yes"]
ZERO3 = [*SAY_YES, "strategy=zero3", "backend.processes=2", "trainer.beta=0.01", "trainer.learning_rate=1.2e-3"]
QUICKSTART = ["experiment=quickstart", "model.id=example/tiny-caller", "trainer.max_steps=10", "eval.size=8"]
EPISODES = ["experiment=orchestrator_cpu", "model.id=example/tiny-caller", "dataset.rows=40"]
ON_SAGEMAKER = [*aws.ON_SAGEMAKER, "backend.instance_type=ml.m5.xlarge", "backend.wait=false"]
SEARCH = ["sweep=optuna", "trainer.learning_rate=tag(log,interval(1e-4,1e-2))", "hydra.sweeper.n_trials=2"]
COMMANDS = {
    "lora": SAY_YES,
    "lora_longer": [*SAY_YES, "trainer.max_steps=7"],
    "lora_stopped": [*SAY_YES, "trainer.max_steps=7", "model.id=weights/tiny"],
    "zero3": ZERO3,
    "zero3_longer": [*ZERO3, "trainer.max_steps=7"],
    "quickstart": QUICKSTART,
    "quickstart_stopped": QUICKSTART,
    "sweep": ["-m", *SAY_YES, "trainer.learning_rate=5e-4,3e-3"],
    "search": ["-m", *SAY_YES, "trainer.max_steps=1", *SEARCH],
    "episodes": [*EPISODES, "trainer.max_steps=2", "eval.size=8"],
    "sagemaker": [*SAY_YES, *ON_SAGEMAKER, "trainer.save_total_limit=2"],
}
COMMANDS = {name: [*command, f"output_dir=runs/{name}"] for name, command in COMMANDS.items()}
# Each is one word to the tiny caller, so that the quickstart's rewards differ between its completions.
CALLS = [
    '<tool_call>{"name":"get_weather","arguments":{"city":"Paris"}}</tool_call>',
    '<tool_call>{"name":"get_time","arguments":{"city":"Oslo"}}</tool_call>',
    '<tool_call>{"name":"calculator","arguments":{"expression":"6*7"}}</tool_call>',
    '{"name":"get_weather","arguments":{}}',
]


def cli(*arguments, status=0):
    assert run_command(arguments) == status, arguments


def write_model(folder, words):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    models.make_model("llama", vocab_size=len(words), **shape).save_pretrained(folder)
    models.make_tokenizer(words=words).save_pretrained(folder)


def write_hub_model(name, commit, words):
    """A run names a model of the Hub without a path, and so opens on any machine that has this cache."""
    repository = Path("hub", f"models--example--{name}")
    write_model(repository / "snapshots" / commit, words)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)


def stop_half_way(name):
    def signal_after_two_steps():
        while not (metrics.exists() and metrics.read_text().count("\n") >= 2):
            time.sleep(0.002)
        for worker in multiprocessing.active_children():
            os.kill(worker.pid, signal.SIGTERM)

    metrics = Path("runs", name, "metrics.jsonl")
    threading.Thread(target=signal_after_two_steps, daemon=True).start()
    cli(*COMMANDS[name], status=3)
    state = json.loads(metrics.with_name("run.json").read_text())
    assert 0 < state["checkpoint"] < state["max_steps"] - 1, "The signal came too late. Try again."


def train_on_sagemaker():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    service = aws.Aws(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    with mock.patch.dict(os.environ, service.environment), tempfile.TemporaryDirectory() as disks:
        cli(*COMMANDS["sagemaker"])
        aws.Replay(service, Path(disks), HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.environ["HF_HUB_CACHE"]).finish()
        cli("fetch", "runs/sagemaker")
    service.close()
    server.stop()


def parameters(name):
    value = getattr(grpo_recipes, name)
    if name in ("Run", "InputError", "ServiceError"):
        return []
    return [
        {"name": parameter.name, "kind": parameter.kind.name, "required": parameter.default is parameter.empty}
        for parameter in inspect.signature(value).parameters.values()
    ]


def record_interface():
    shutil.copytree(RELEASE / "conf", "conf")
    shutil.copy(RELEASE / "docs/extending.md", ".")
    options = [f"{file.parent.name}={file.stem}" for file in sorted(Path("conf").glob("*/*.yaml"))]
    # The search is a matter of the command line, and is no part of a run's settings.
    composed = {
        option: grpo_recipes.compose(option, "output_dir=run").to_settings()
        for option in options
        if not option.startswith("sweep=")
    }
    interface = {"names": {name: parameters(name) for name in grpo_recipes.__all__}, "settings": composed}
    Path("interface.json").write_text(json.dumps(interface, indent=1))


def main():
    shutil.copytree(Path(__file__).parent / "mine", "mine")
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=1))
    record_interface()
    write_hub_model("tiny", "a" * 40, models.WORDS)
    write_hub_model("tiny-caller", "b" * 40, [*models.WORDS[:7], *CALLS])
    write_model(Path("weights/tiny"), models.WORDS)
    with mock.patch("grpo_recipes.backends.local.Local.launch", forking.launch):
        for name in ("lora_stopped", "quickstart_stopped"):
            stop_half_way(name)
        for name in ("lora_longer", "quickstart", "episodes", "zero3", "zero3_longer", "sweep", "search"):
            cli(*COMMANDS[name])
    cli(*COMMANDS["lora"])
    train_on_sagemaker()
    cli("compare", "runs/lora", "runs/zero3", "runs/lora_longer", "out=compared.html")
    # These take most of the room. `report` draws the pictures again, and no test trains these runs further.
    for picture in Path("runs").rglob("curves.png"):
        picture.unlink()
    for pattern in ("*_longer", "quickstart", "search/*"):
        for checkpoints in Path("runs").glob(f"{pattern}/checkpoints"):
            shutil.rmtree(checkpoints)


if __name__ == "__main__":
    main()
