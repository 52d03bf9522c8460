"""The worker inside a remote job: it makes a run folder of what was sent, works in it, and hands the results over."""

import os
import pkgutil
import shutil
import sys
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run
from grpo_recipes.store import events
from grpo_recipes.store.files import read_json, write_json, write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import RunState, models_in
from grpo_recipes.system.signals import exit_with_launcher
from grpo_recipes.system.triton import hide_unusable_triton
from grpo_recipes.worker.ending import exit_afterwards


class Node:
    """What differs between the services on a job's machines. These defaults suit a disk that all nodes share.

    `job` is the payload's job.json. Without a `run_folder` in it, the run lies beside the payload.
    """

    def __init__(self, inputs: Path, job: dict[str, Any]) -> None:
        self.inputs = inputs
        self.job = job
        self.folder = RunFolder(Path(job.get("run_folder") or inputs.parent / "run"))

    def enter(self) -> None:
        """On every rank, before any library is imported."""

    def receive(self) -> None:
        """On one rank of each node, before the payload's data and model are read."""

    def keep(self) -> None:
        """On all ranks together, whenever the checkpoints have changed, and once more when the work has ended."""

    def deliver(self) -> None:
        """On rank 0, once the work has ended."""
        for file in filter(Path.exists, self.folder.results):
            events.announce_file(file, self.folder.path)

    def fail(self, reason: str) -> None:
        """On each rank that fails."""


def main(inputs: Path) -> None:
    exit_with_launcher()
    hide_unusable_triton()
    job = read_json(inputs / "code" / "job.json")
    os.environ[events.TOKEN_VARIABLE] = job["token"]
    for name, value in job["variables"].items():
        os.environ.setdefault(name, value)
    # The person's modules and files lie here as they lay in the working folder.
    own = inputs / "train" / "own"
    own.mkdir(exist_ok=True)
    os.chdir(own)
    sys.path.append(str(own))
    node: Node = pkgutil.resolve_name(job["node"])(inputs, job)

    def fail(reason: str) -> None:
        events.announce("failure", {"reason": reason[:1000]})
        node.fail(reason)

    with exit_afterwards(fail):
        node.enter()
        _work(node)


def _work(node: Node) -> None:
    from grpo_recipes.system import ranks
    from grpo_recipes.worker.process import process_group, work

    sent = RunFolder(node.inputs / "train")
    run = Run.from_folder(sent).model_copy(update={"output_dir": str(node.folder.path)})
    state = sent.read_state()
    with process_group(run, state):
        if ranks.leads_node():
            node.receive()
        ranks.barrier()
        if ranks.keeps_disk():
            _install(run, sent, state)
        ranks.barrier()
        work(run, node.keep)
        node.keep()
        if ranks.rank() == 0:
            node.deliver()


def _install(run: Run, sent: RunFolder, state: RunState) -> None:
    folder = run.folder
    folder.set_result_aside()
    for role, model in models_in(state).items():
        for part in ("base", "adapter"):
            weights = sent.path.parent / "model" / role / part
            if weights.is_dir():
                model[part] = str(weights)
    write_json(folder.state, state)
    write_text(folder.config, sent.config.read_text(encoding="utf-8"))
    if sent.data.exists():
        shutil.copytree(sent.data, folder.data, dirs_exist_ok=True, copy_function=shutil.copyfile)
    else:
        _prepare_data_again(run, state)


def _prepare_data_again(run: Run, state: RunState) -> None:
    from grpo_recipes.data.prepare import prepare_data
    from grpo_recipes.run.models import ModelSource

    tokenizer = ModelSource(**state["model"]).load_tokenizer(run)
    data = prepare_data(run, run.load_examples(), tokenizer, set(), state["task"] == "train", run.load_test_examples())
    if data.fingerprint != state["data"]["fingerprint"]:
        raise InputError(
            "the dataset gives other rows here than it gave on the launching machine. "
            "Set backend.storage or backend.mount, so that the prepared rows travel."
        )
    for name, rows in data.splits.items():
        run.folder.write_split(name, rows)
