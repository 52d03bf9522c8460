"""The worker inside a remote job: it makes a run folder of what was sent, works in it, and hands the results over."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any, Protocol

from grpo_recipes.core.errors import InputError
from grpo_recipes.run.run import Run
from grpo_recipes.store import events
from grpo_recipes.store.files import read_json, write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.worker.ending import exit_afterwards
from grpo_recipes.worker.on_kubeflow import Pod
from grpo_recipes.worker.on_sagemaker import Container


class Place(Protocol):
    """What differs between the services. It is built from the payload's job.json."""

    folder: RunFolder

    def enter(self) -> None:
        """On every rank, before any library is imported."""

    def receive(self, inputs: Path) -> None:
        """On one rank of each node."""

    def deliver(self) -> None:
        """On rank 0, once the work has ended."""

    def fail(self, reason: str) -> None: ...


def main(inputs: Path) -> None:
    job = read_json(inputs / "code" / "job.json")
    os.environ[events.TOKEN_VARIABLE] = job["token"]
    place: Place = Container(job) if job["service"] == "sagemaker" else Pod(job)

    def fail(reason: str) -> None:
        events.announce("failure", {"reason": reason[:1000]})
        place.fail(reason)

    with exit_afterwards(fail):
        place.enter()
        _work(inputs, place)


def _work(inputs: Path, place: Place) -> None:
    from grpo_recipes.core import ranks
    from grpo_recipes.worker.process import process_group, work

    sent = RunFolder(inputs / "train")
    run = Run.from_folder(sent).model_copy(update={"output_dir": str(place.folder.path)})
    # The person's modules and files lie here as they lay in the working folder.
    own = sent.path / "own"
    own.mkdir(exist_ok=True)
    os.chdir(own)
    sys.path.append(str(own))
    state = sent.read_state()
    with process_group(run, state["task"]):
        if ranks.leads_node():
            place.receive(inputs)
        ranks.barrier()
        if ranks.keeps_disk():
            _install(run, sent, state)
        ranks.barrier()
        work(run)
        if ranks.rank() == 0:
            place.deliver()


def _install(run: Run, sent: RunFolder, state: dict[str, Any]) -> None:
    folder = run.folder
    folder.set_result_aside()
    for name in (folder.state.name, folder.config.name):
        write_text(folder.path / name, (sent.path / name).read_text(encoding="utf-8"))
    if sent.data.exists():
        shutil.copytree(sent.data, folder.data, dirs_exist_ok=True, copy_function=shutil.copyfile)
    else:
        _prepare_data_again(run, state)


def _prepare_data_again(run: Run, state: dict[str, Any]) -> None:
    from grpo_recipes.data.prepare import prepare_data
    from grpo_recipes.run.models import ModelSource

    tokenizer = ModelSource(**state["model"]).load_tokenizer(run.trusts_remote_code)
    data = prepare_data(run, run.load_examples(), tokenizer, (), state["task"] == "train", run.load_test_examples())
    if data.fingerprint != state["data"]["fingerprint"]:
        raise InputError(
            "the dataset gives other rows here than it gave on the launching machine. "
            "Set backend.storage or backend.mount, so that the prepared rows travel."
        )
    for name, rows in data.splits.items():
        run.folder.write_split(name, rows)
