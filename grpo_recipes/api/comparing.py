"""`compare`: which of several runs is the best, and how sure that is."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from grpo_recipes.api.runs import RunLike, path_of
from grpo_recipes.core.errors import InputError
from grpo_recipes.reports.candidates import Candidate
from grpo_recipes.reports.comparison import Comparison
from grpo_recipes.reports.comparison_table import describe_comparison
from grpo_recipes.store.results import Gain, Interval
from grpo_recipes.store.sweep import runs_in


@dataclass(frozen=True)
class ComparedSettings:
    """Runs that differ only in their seed. `settings` has those that set them apart from the other runs."""

    name: str
    folders: list[Path]
    settings: dict[str, str]
    validation: Interval | None
    test: Interval | None
    against_best: Gain | None


@dataclass(frozen=True)
class Compared:
    """`candidates` go from the best down. There is no `best` if the runs cannot be ranked."""

    conclusion: str
    best: ComparedSettings | None
    chosen_on: Literal["validation", "test"] | None
    candidates: list[ComparedSettings]
    warnings: list[str]
    page: Path | None
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


def compare(*runs: RunLike, out: str | os.PathLike[str] | None = None) -> Compared:
    """The verb `compare`, for runs and sweeps. The page is drawn only if `out` names its file."""
    from grpo_recipes.reports.compare_report import write_comparison

    if not runs:
        raise InputError("`compare` needs the folders of some runs, or that of a sweep.")
    comparison = Comparison([folder for run in runs for folder in runs_in(path_of(run))])
    text = describe_comparison(comparison)
    page = None
    if out:
        page = Path(out).expanduser()
        if page.suffix != ".html":
            raise InputError(f"out={page}: name a file that ends in .html.")
        text += f"\nPage: {write_comparison(comparison, page)}"
    candidates = [_figures(candidate) for candidate in comparison.candidates]
    chosen_on: Literal["validation", "test"] = "validation" if comparison.chosen_on_validation else "test"
    return Compared(
        conclusion=comparison.conclusion(),
        best=candidates[0] if comparison.best else None,
        chosen_on=chosen_on if comparison.best else None,
        candidates=candidates,
        warnings=comparison.warnings,
        page=page and page.absolute(),
        text=text,
    )


def _figures(candidate: Candidate) -> ComparedSettings:
    return ComparedSettings(
        name=candidate.label,
        folders=[record.folder.path for record in candidate.records],
        settings=candidate.settings,
        validation=candidate.accuracy("validation"),
        test=candidate.accuracy("test"),
        against_best=candidate.against_best,
    )
