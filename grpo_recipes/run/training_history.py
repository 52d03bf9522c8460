"""Which requests a model has been trained on. Every saved model carries their fingerprints with it."""

from collections.abc import Iterable
from pathlib import Path

from grpo_recipes.data.families import fingerprints
from grpo_recipes.run.models import ModelSource
from grpo_recipes.store.files import write_text
from grpo_recipes.store.folder import FINGERPRINTS, RunFolder


def trained_on(model: ModelSource) -> set[str]:
    """A model may carry none, so the runs that made it are asked too, as far as they are here."""
    found: set[str] = set()
    asked: set[Path] = set()
    waiting = [model]
    while waiting:
        source = waiting.pop()
        found |= _carried(source.base, source.revision) | _carried(source.adapter, None)
        for run in _runs_behind(source):
            if run.path not in asked and run.state.exists():
                asked.add(run.path)
                found |= fingerprints(row.example for row in run.read_split("train"))
                waiting.append(ModelSource(**run.read_state()["model"]))
    return found


def is_continued(model: ModelSource) -> bool:
    """Whether it is known to have been trained further since it was published."""
    # The run around it is not asked, since a Slurm job gets its starting model inside the run's own folder.
    return bool(model.adapter or model.earlier_runs or _carried(model.base, model.revision))


def write_fingerprints(folder: Path, found: Iterable[str]) -> None:
    write_text(folder / FINGERPRINTS, "".join(f"{line}\n" for line in sorted(found)))


def _runs_behind(source: ModelSource) -> list[RunFolder]:
    places = [Path(place) for place in (source.base, source.adapter) if place]
    around = [RunFolder.around(place) for place in places if place.is_absolute()]
    return [*filter(None, around), *(RunFolder(Path(path)) for path in source.earlier_runs)]


def _carried(place: str | None, commit: str | None) -> set[str]:
    """Only a model on the Hub has a commit. Most have no such file, and the Hub's client remembers that."""
    if not place:
        return set()
    try:
        file = Path(place, FINGERPRINTS)
        if commit:
            from huggingface_hub import hf_hub_download

            file = Path(hf_hub_download(place, FINGERPRINTS, revision=commit))
        return set(file.read_text(encoding="ascii", errors="ignore").split())
    except OSError:
        return set()
