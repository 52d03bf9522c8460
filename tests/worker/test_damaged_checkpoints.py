"""A resume needs only the files that it reads, and deletes nothing that it cannot use."""

import shutil

import pytest

from grpo_recipes.store import checkpoints
from tests.support import runs

pytestmark = pytest.mark.slow


def interrupted_at_9(finished, toy):
    folder = runs.compose(*toy).folder
    shutil.copytree(finished.path, folder.path)
    for path in (folder.model, checkpoints.at_step(folder.checkpoints, 12)):
        shutil.rmtree(path)
    folder.update_state(status="stopped")
    return folder, checkpoints.at_step(folder.checkpoints, 9)


@pytest.mark.parametrize("overrides", [(), runs.ZERO3], ids=["lora", "zero3"])
def test_a_checkpoint_resumes_exactly_without_every_file_that_is_not_asked_for(finished, toy, overrides):
    folder, checkpoint = interrupted_at_9(finished(*overrides), toy)
    removed = set()
    for file, content in runs.file_contents(checkpoint).items():
        file.unlink()
        if checkpoints.is_whole(checkpoint):
            removed.add(file.name)
        else:
            file.write_bytes(content)
    assert removed >= {"tokenizer.json", "training_args.bin", "model.safetensors" if overrides else "README.md"}
    runs.train(*toy, *overrides)
    assert folder.read_state()["resumed_from_step"] == 9
    runs.assert_same_run(folder, finished(*overrides))


def test_a_checkpoint_that_cannot_be_resumed_is_kept_and_named(finished, toy, cli):
    folder, checkpoint = interrupted_at_9(finished(), toy)
    (checkpoint / "optimizer.pt").unlink()
    before = {file.name: content for file, content in runs.file_contents(checkpoint).items()}
    runs.train(*toy)
    output = cli("status", folder.path)
    assert "(optimizer.pt is missing), and is now kept as checkpoints/set-aside/checkpoint-9" in output
    kept = runs.file_contents(folder.checkpoints / "set-aside/checkpoint-9")
    assert {file.name: content for file, content in kept.items()} == before
    runs.assert_same_run(folder, finished())
