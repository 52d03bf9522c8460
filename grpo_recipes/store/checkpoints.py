"""Tells whole checkpoints from broken ones. Files may arrive in any order, so the manifest is verified, not trusted."""

import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from grpo_recipes.store.files import numbered, read_json, sampled_digest, sync, write_json

SET_ASIDE = "set-aside"
_MANIFEST = "manifest.json"
# In a stage's result, its answers to the held-out rows.
OUTCOME = "outcome.json"
# What lies in a stage's result only for the run's sake.
NOT_THE_MODEL = (OUTCOME, _MANIFEST, "*.jsonl", "*.sagemaker-*")
# Files on their way to a name, and the markers that SageMaker puts beside each file that it copies to S3.
_TRANSIENT = re.compile(r"(.*/)?\.[^/]*|.*\.sagemaker-(uploading|uploaded|ignore)")
_NEVER_READ = r"README\.md|training_args\.bin|training_fingerprints\.txt"
# A trainer that resumes has the tokenizer and the configs already. DeepSpeed also takes the weights from its shards.
_NOT_READ_BY_TRAINER = (
    r"(tokenizer|vocab|merges|added_tokens|special_tokens_map|chat_template|adapter_config|generation_config)[\w.]*"
)
_NOT_READ_BY_DEEPSPEED = r"zero_to_\w+\.py|config\.json|.*\.safetensors(\.index\.json)?"


def list_files(checkpoint: Path) -> dict[str, str]:
    """The digests of the files on this disk, once they are safely on it."""
    names = [name for name in _file_names(checkpoint) if name != _MANIFEST]
    for name in names:
        sync(checkpoint / name)
    return {name: sampled_digest(checkpoint / name) for name in names}


def seal(checkpoint: Path, listings: Iterable[dict[str, str]]) -> None:
    """`listings` has one entry for each node, since nodes may share no disk."""
    write_json(checkpoint / _MANIFEST, {"files": {name: digest for part in listings for name, digest in part.items()}})
    sync(checkpoint)


def is_sealed(checkpoint: Path) -> bool:
    return (checkpoint / _MANIFEST).exists()


def is_whole(checkpoint: Path) -> bool:
    return damage(checkpoint) is None


def damage(checkpoint: Path) -> str | None:
    """Why a run cannot go on from it."""
    if not is_sealed(checkpoint):
        return f"it has no {_MANIFEST}, so its save did not finish"
    try:
        needed = _needed(read_json(checkpoint / _MANIFEST)["files"])
        for name, digest in needed.items():
            if not (checkpoint / name).is_file():
                return f"{name} is missing"
            if sampled_digest(checkpoint / name) != digest:
                return f"{name} has changed"
    except OSError as error:
        return f"{Path(error.filename or '').name} cannot be read: {error.strerror}"
    except (ValueError, KeyError, TypeError, AttributeError):
        needed = {}
    return None if needed else f"its {_MANIFEST} is damaged"


def saved_steps(checkpoints: Path) -> set[int]:
    matches = {path: re.fullmatch(r"checkpoint-([1-9]\d*)", path.name) for path in checkpoints.glob("checkpoint-*")}
    return {int(match[1]) for path, match in matches.items() if match and _file_names(path)}


def whole_steps(checkpoints: Path) -> set[int]:
    return {step for step in saved_steps(checkpoints) if is_whole(at_step(checkpoints, step))}


def uploading_steps(checkpoints: Path) -> set[int]:
    return {
        step
        for step in saved_steps(checkpoints)
        for marker in at_step(checkpoints, step).rglob("*.sagemaker-uploading")
        if not marker.with_suffix(".sagemaker-uploaded").exists()
    }


def at_step(checkpoints: Path, step: int) -> Path:
    return checkpoints / f"checkpoint-{step}"


def replaced_steps(checkpoints: Path, count: int | None, uploading: Collection[int]) -> list[int]:
    """All but the newest `count`. One that is still on its way to S3 replaces nothing, and nor does a later one."""
    sealed = sorted(step for step in saved_steps(checkpoints) if is_sealed(at_step(checkpoints, step)))
    stored = [step for step in sealed if not uploading or step < min(uploading)]
    return [step for step in sealed[: -(count or len(sealed))] if step in stored[:-1]]


def delete(checkpoints: Path, steps: Iterable[int]) -> None:
    for step in steps:
        # A node may have no part of it, and SageMaker may add a marker meanwhile.
        shutil.rmtree(at_step(checkpoints, step), ignore_errors=True)


def set_aside(checkpoints: Path, step: int) -> Path:
    """Makes room for the step to be saved again."""
    first = at_step(checkpoints / SET_ASIDE, step)
    first.parent.mkdir(exist_ok=True)
    return at_step(checkpoints, step).rename(next(place for place in numbered(first) if not place.exists()))


def _file_names(checkpoint: Path) -> list[str]:
    names = (str(file.relative_to(checkpoint)) for file in checkpoint.rglob("*") if file.is_file())
    return sorted(name for name in names if not _TRANSIENT.fullmatch(name))


def _needed(files: dict[str, str]) -> dict[str, str]:
    """A file that is not known here counts as needed. A stage's result is a whole model, and has no trainer's state."""
    unread = [_TRANSIENT.pattern, _NEVER_READ]
    if "trainer_state.json" in files:
        unread.append(_NOT_READ_BY_TRAINER)
        if "latest" in files:
            unread.append(_NOT_READ_BY_DEEPSPEED)
    return {name: digest for name, digest in files.items() if not re.fullmatch("|".join(unread), name.split("/")[-1])}
