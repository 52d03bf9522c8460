"""Which requests a model has been trained on. An exported model carries their fingerprints with it."""

from contextlib import suppress
from pathlib import Path

from grpo_recipes.data.families import fingerprints
from grpo_recipes.run.models import ModelSource
from grpo_recipes.store.folder import RunFolder

FILE = "training_fingerprints.txt"


def trained_on(model: ModelSource) -> set[str]:
    runs, found = [RunFolder(Path(path)) for path in model.earlier_runs], set[str]()
    for folder in runs:
        found |= fingerprints(row.example for row in folder.read_split("train"))
    for source in (model, *(ModelSource(**run.read_state()["model"]) for run in runs if run.state.exists())):
        found |= _carried(source.base, source.revision) | _carried(source.adapter, None)
    return found


def _carried(place: str | None, commit: str | None) -> set[str]:
    """Only a model on the Hub has a commit. Most have no such file, and the Hub's client remembers that."""
    with suppress(OSError):
        if place and commit:
            from huggingface_hub import hf_hub_download

            place = str(Path(hf_hub_download(place, FILE, revision=commit)).parent)
        return set(Path(place, FILE).read_text(encoding="ascii", errors="ignore").split()) if place else set()
    return set()
