import pytest

from grpo_recipes import InputError
from grpo_recipes.store import checkpoints
from grpo_recipes.store.files import write_json
from grpo_recipes.store.folder import FORMAT, RunFolder
from grpo_recipes.store.lock import lock_folder


def save(root, step, sealed=True):
    folder = root / f"checkpoint-{step}"
    (folder / "shards").mkdir(parents=True)
    (folder / "shards/rank1.pt").write_bytes(b"weights")
    if sealed:
        checkpoints.seal(folder, [checkpoints.list_files(folder)])
    return folder


def test_the_newest_whole_checkpoint_is_verified_and_not_assumed(tmp_path):
    save(tmp_path, 9)
    whole = save(tmp_path, 10)
    (save(tmp_path, 11) / "shards/rank1.pt").unlink()
    (save(tmp_path, 12) / "shards/rank1.pt").write_bytes(b"wei")
    save(tmp_path, 13, sealed=False)
    (save(tmp_path, 14) / "shards/rank1.pt").write_bytes(b"WEIGHTS")
    assert checkpoints.whole_steps(tmp_path) == {9, 10}
    causes = [checkpoints.damage(checkpoints.at_step(tmp_path, step)) for step in (11, 12, 13)]
    assert causes[:2] == ["shards/rank1.pt is missing", "shards/rank1.pt has changed"]
    assert "no manifest" in causes[2]
    kept = [checkpoints.set_aside(tmp_path, step) for step in (11, 12, 13, 14)]
    checkpoints.delete(tmp_path, checkpoints.replaced_steps(tmp_path, 1, uploading=()))
    assert list(tmp_path.glob("checkpoint-*")) == [whole]
    save(tmp_path, 14)
    assert checkpoints.set_aside(tmp_path, 14) not in kept
    assert (kept[3] / "shards/rank1.pt").read_bytes() == b"WEIGHTS"


def test_sagemakers_markers_are_no_part_of_a_checkpoint(tmp_path):
    folder = save(tmp_path, 1, sealed=False)
    markers = [folder / f"shards/rank1.pt.sagemaker-{state}" for state in ("uploading", "uploaded", "ignore")]
    for marker in markers:
        marker.touch()
    listed = checkpoints.list_files(folder)
    assert list(listed) == ["shards/rank1.pt"]
    # The first release did list them.
    checkpoints.seal(folder, [listed, {"shards/rank1.pt.sagemaker-uploading": "0" * 16}])
    markers[0].unlink()
    assert checkpoints.is_whole(folder)


@pytest.mark.parametrize(("uploading", "replaced"), [(None, [1, 2]), (4, [1, 2]), (3, [1]), (2, []), (1, [])])
def test_a_checkpoint_stays_until_a_newer_one_has_reached_s3(tmp_path, uploading, replaced):
    for step in (1, 2, 3, 4):
        marker = save(tmp_path, step) / "shards/rank1.pt.sagemaker-uploading"
        marker.touch()
        if step != uploading:
            marker.with_suffix(".sagemaker-uploaded").touch()
    assert checkpoints.replaced_steps(tmp_path, 2, checkpoints.uploading_steps(tmp_path)) == replaced
    assert checkpoints.replaced_steps(tmp_path, None, ()) == []


def test_a_stages_result_needs_its_tokenizer_and_not_its_readme(tmp_path):
    for name in ("README.md", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).write_text(name)
    checkpoints.seal(tmp_path, [checkpoints.list_files(tmp_path)])
    (tmp_path / "README.md").unlink()
    assert checkpoints.is_whole(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    assert not checkpoints.is_whole(tmp_path)


def test_a_checkpoint_is_whole_only_with_the_files_of_every_node(tmp_path):
    here, there = save(tmp_path / "a", 1, sealed=False), save(tmp_path / "b", 1, sealed=False)
    shard = (there / "shards/rank1.pt").rename(there / "shards/rank2.pt")
    checkpoints.seal(here, map(checkpoints.list_files, (here, there)))
    assert checkpoints.is_sealed(here)
    assert not checkpoints.is_whole(here)
    shard.rename(here / "shards/rank2.pt")
    assert checkpoints.is_whole(here)


def test_metrics_survive_a_torn_line_and_rewind(tmp_path):
    folder = RunFolder(tmp_path)
    for step in (1, 2):
        folder.grpo.append({"step": step, "kl": float("nan")})
    folder.metrics.write_text(folder.metrics.read_text() + '{"step": 3, "k')
    folder.grpo.rewind(1)
    assert folder.metrics.read_text() == '{"step": 1, "kl": null}\n'


def test_a_newer_format_is_refused(tmp_path):
    write_json(tmp_path / "run.json", {"format": FORMAT + 1})
    with pytest.raises(InputError, match="Upgrade"):
        RunFolder(tmp_path).read_state()


def test_a_folder_has_one_holder_at_a_time(tmp_path):
    for _ in range(2):
        with lock_folder(tmp_path), pytest.raises(InputError, match="in use by process"), lock_folder(tmp_path):
            pass
