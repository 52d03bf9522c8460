"""What generate.py runs with the release's Python. Here `grpo_recipes` and `tests` are the release's own."""

import inspect
import json
import multiprocessing
import os
import shutil
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import grpo_recipes
from grpo_recipes.cli.main import run_command
from tests.support import forking, models

RELEASE = Path(grpo_recipes.__file__).parents[1]
SAY_YES = ["--config-dir=mine", "experiment=say_yes", "trainer.max_steps=8"]
SFT_GRPO = [*SAY_YES, "method=sft_grpo", "sft.max_steps=12", "sft.learning_rate=2e-4", "trainer.beta=0.01"]
GUIDED = [*SAY_YES, "method=guided", "trainer.num_generations=3"]
REFILLED = ["batch.refill_rounds=2", "batch.revisit_solved=0.5", "trainer.num_generations=2"]
EPISODES = [
    *(*SAY_YES, "model.id=example/tiny-caller", "tools=look", "check.ignore=[rewards]", "eval.size=8"),
    *("reward.terms.share._target_=looking.looks_and_answers", "tools.max_turns=3", "tools.max_turn_tokens=8"),
    *("trainer.max_completion_length=40", "reward.strict=false", "batch.prompts_per_step=4"),
]
TWO_RANKS = ["backend.processes=2", "trainer.max_steps=4"]
COMMANDS = {
    "sft_grpo": SFT_GRPO,
    "sft_grpo_stopped": SFT_GRPO,
    "sft_grpo_stopped_in_sft": SFT_GRPO,
    "guided": GUIDED,
    "guided_stopped": GUIDED,
    "refilled": [*SAY_YES, *REFILLED],
    "refilled_stopped": [*SAY_YES, *REFILLED],
    "episodes": EPISODES,
    "episodes_stopped": EPISODES,
    "unshared": [*SAY_YES, "share_prompts=false", "trainer.num_iterations=2", "trainer.loss_type=bnpo"],
    "guided_zero3": [
        *SAY_YES,
        "method=guided",
        *REFILLED,
        *TWO_RANKS,
        "strategy=zero3",
        "trainer.learning_rate=1.2e-3",
    ],
    "episodes_ddp": [*EPISODES, *TWO_RANKS, "trainer.beta=0.01"],
    "sweep": ["-m", *SAY_YES, "trainer.max_steps=2", "trainer.learning_rate=5e-4,3e-3"],
}
COMMANDS = {name: [*command, f"output_dir=runs/{name}"] for name, command in COMMANDS.items()}
NEED_SETTINGS = ("reward=llm_judge", "reward=reward_model", "reward=none")
# Each is one word to the tiny caller, so that it often samples a call.
CALLS = [
    f"<tool_call>{call}</tool_call>" for call in ('{"name":"look","arguments":{}}', '{"arguments":{},"name":"look"}')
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

    in_sft = name.endswith("_in_sft")
    metrics = Path("runs", name, "sft" if in_sft else "", "metrics.jsonl")
    threading.Thread(target=signal_after_two_steps, daemon=True).start()
    cli(*COMMANDS[name], status=3)
    state = json.loads(Path("runs", name, "run.json").read_text())
    counts = state["sft"] if in_sft else state
    assert 0 < counts["checkpoint"] < counts["max_steps"] - 1, "The signal came too late. Try again."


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
        if not option.startswith(("sweep=", *NEED_SETTINGS))
    }
    interface = {"names": {name: parameters(name) for name in grpo_recipes.__all__}, "settings": composed}
    Path("interface.json").write_text(json.dumps(interface, indent=1))


def main():
    shutil.copytree(Path(__file__).parent / "mine", "mine")
    Path("commands.json").write_text(json.dumps(COMMANDS, indent=1))
    record_interface()
    write_hub_model("tiny", "a" * 40, models.WORDS)
    write_hub_model("tiny-caller", "b" * 40, [*models.WORDS[:7], *CALLS])
    with mock.patch("grpo_recipes.backends.local.Local.launch", forking.launch):
        for name, command in COMMANDS.items():
            if "_stopped" in name:
                stop_half_way(name)
            else:
                cli(*command)
    # These take most of the room. `report` draws the pictures again, and no test trains a finished run further.
    for picture in Path("runs").rglob("curves.png"):
        picture.unlink()
    for checkpoints in list(Path("runs").rglob("checkpoints")):
        if "_stopped" not in checkpoints.parent.name and checkpoints.parent.name != "sft_grpo":
            shutil.rmtree(checkpoints)


if __name__ == "__main__":
    main()
