"""Compares runs: picks the best candidate, and tests the others against it."""

import math
import statistics
from collections.abc import Sequence

from grpo_recipes.core.errors import InputError
from grpo_recipes.evaluation import figures
from grpo_recipes.evaluation.harm import direction, is_worse, prompting_if_better
from grpo_recipes.evaluation.results import gain_of
from grpo_recipes.evaluation.statistics import holm
from grpo_recipes.reports.candidates import Candidate, distinct_names, pool_seeds
from grpo_recipes.reports.record import Record, Row
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Interval, value_of

_CANDIDATES_NAMED = 2
# The table's columns after the settings.
FIGURES = ("runs", "validation", "test before", "prompted", "test after", "by seed", "against the best", "p", "name")


class Comparison:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        records = [Record(folder) for folder in {folder.path.resolve(): folder for folder in folders}.values()]
        if len({record.by_reward for record in records if record.evaluation}) > 1:
            raise InputError(
                "Some of these runs were measured by accuracy and others by their mean reward, so they cannot be "
                "ranked. Compare each kind apart, or give all the same reward.measure."
            )
        self.names = distinct_names(records)
        candidates = pool_seeds(self.names)
        scored = [candidate for candidate in candidates if candidate.shares("test")]
        self.ranked = _comparable(scored)
        self.apart = [candidate for candidate in scored if candidate not in self.ranked]
        self.chosen_on_validation = bool(_shared_rows(self.ranked, "validation"))
        split = "validation" if self.chosen_on_validation else "test"
        rows = _shared_rows(self.ranked, split)
        self.ranked.sort(key=lambda candidate: _rank(candidate.accuracy(split, rows)))
        self.candidates = [*self.ranked, *self.apart, *(other for other in candidates if other not in scored)]
        self.best = self.ranked[0] if self.ranked else None
        self._test_against_best()
        self.warnings = self._warnings(records)

    def conclusion(self) -> str:
        if not self.best and not self.apart:
            return "No run has been evaluated, so there is nothing to choose by."
        rows = _shared_rows(self.ranked, "test")
        test = self.best.accuracy("test", rows) if self.best else None
        if not (self.best and test):
            return f"The runs cannot be ranked, because they {_why_apart(self.apart)}."
        figure = f"{figures.accuracy(test)} on {len(rows)} test rows"
        if len(self.candidates) == 1:
            sentences = [f"All runs have the same settings. Together they have {figure}."]
        else:
            chosen = "The winner on the validation rows" if self.chosen_on_validation else "The highest"
            sentences = [f"{chosen} is {self.best.label}, with {figure}.", self._standing()]
        if all(map(_got_worse, self.best.evaluated)):
            sentences.insert(0, "Even the best got worse in training.")
        elif not any(map(_beats_prompting, self.best.evaluated)):
            sentences.insert(0, "Even the best is not clearly better than prompting.")
        if self.apart:
            why = _why_apart([self.best, *self.apart])
            sentences.append(f"No claim is made about {_listed(self.apart)}, because the runs {why}.")
        return " ".join(filter(None, sentences))

    def _standing(self) -> str:
        """How the best does against the others on the test rows."""
        others: dict[str, list[Candidate]] = {"better": [], "unclear": [], "worse": []}
        for candidate in self.ranked:
            if candidate.against_best:
                others[direction(candidate.against_best)].append(candidate)
        if others["better"]:
            return f"There it is clearly behind {_listed(others['better'])}."
        if others["unclear"]:
            return f"The data cannot tell it from {_listed(others['unclear'])}."
        return f"It is clearly ahead of {_listed(others['worse'])} there." if others["worse"] else ""

    def table(self, names_first: bool = False) -> list[list[str]]:
        """The header, then the candidates from the best down. A column that would be empty is left out."""
        rows = [candidate.settings | self._figures(candidate) for candidate in self.candidates]
        columns = [name for name in rows[0] if any(row[name] for row in rows)]
        if names_first:
            columns.remove("name")
            # A sweep names its points after the settings that the table shows anyway.
            if not all(each.settings and each.records[0].run.origin.sweep for each in self.candidates):
                columns.insert(0, "name")
        return [columns, *([row[name] for name in columns] for row in rows)]

    def _figures(self, candidate: Candidate) -> dict[str, str]:
        evaluations = [record.evaluation for record in candidate.records if record.evaluation]
        before = [value_of(evaluation["before"]) for evaluation in evaluations if evaluation["before"]]
        prompted = [value_of(evaluation["prompted"]) for evaluation in evaluations if "prompted" in evaluation]
        form = ".3f" if candidate.by_reward else ".1%"
        by_seed = [format(value, form) for value in candidate.by_seed]
        statuses = [record.state["status"] for record in candidate.records]
        validation = candidate.accuracy("validation")
        test = candidate.accuracy("test")
        gain = candidate.against_best
        return {
            "runs": ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)),
            "validation": figures.figure(validation) if validation else "",
            "test before": format(statistics.fmean(before), form) if before else "",
            "prompted": format(statistics.fmean(prompted), form) if prompted else "",
            "test after": figures.accuracy(test) if test else "",
            "by seed": ", ".join(by_seed) if len(by_seed) > 1 else "",
            "against the best": figures.difference(gain) if gain else "",
            "p": f"{gain['p']:.2g}" if gain else "",
            "name": ", ".join(candidate.names),
        }

    def _test_against_best(self) -> None:
        best = self.best.shares("test") if self.best else {}
        for candidate in self.ranked[1:]:
            shares = candidate.shares("test")
            rows = [row for row in best if row in shares]
            if rows:
                ours = [best[row] for row in rows]
                theirs = [shares[row] for row in rows]
                candidate.against_best = gain_of(ours, theirs, [row.conversation for row in rows], candidate.by_reward)
        gains = [candidate.against_best for candidate in self.candidates if candidate.against_best]
        for gain, p in zip(gains, holm([gain["p"] for gain in gains]), strict=True):
            gain["p"] = p

    def _overlaps(self, other: Candidate) -> bool:
        ours, theirs = self.ranked[0].by_seed, other.by_seed
        return len(ours) + len(theirs) > 2 and max(theirs) >= min(ours)

    def _warnings(self, records: list[Record]) -> list[str]:
        warnings = []
        evaluated = [record for record in records if record.evaluation]
        for split in ("test", "validation") if self.chosen_on_validation else ("test",):
            rows = [record.verdicts(split).keys() for record in evaluated]
            other = next((run for run, found in zip(evaluated, rows, strict=True) if found != rows[0]), None)
            if other:
                warnings.append(
                    f"{self.names[evaluated[0]]} and {self.names[other]} were evaluated on different {split} rows, so "
                    "their figures in the table are not comparable. The order and the tests use only rows in common."
                )
        if len(self.ranked) > 1 and not self.chosen_on_validation:
            warnings.append(
                "The runs have no validation rows in common, so the order follows the test rows, and the highest "
                "figure is too high. Set eval.validation_size."
            )
        close = [other.label for other in self.ranked[1:] if self._overlaps(other)]
        if close:
            warnings.append(
                f"A seed of {close[0]} did as well as a seed of the best. The tests do not cover the variation "
                "between seeds, so run more of them before you rely on the order."
            )
        missing = [self.names[record] for record in records if not record.evaluation]
        if missing:
            warnings.append(f"Without an evaluation, these count only in the curves: {', '.join(missing)}.")
        return warnings


def _comparable(scored: Sequence[Candidate]) -> list[Candidate]:
    """The most candidates that have one scale and test rows in common. There are none if no two have."""
    tested = {candidate: set(candidate.shares("test")) for candidate in scored}
    largest: list[Candidate] = []
    for first in scored:
        group = []
        rows = tested[first]
        for other in scored:
            if other.scale == first.scale and rows & tested[other]:
                group.append(other)
                rows = rows & tested[other]
        largest = max(largest, group, key=len)
    return largest if len(largest) > 1 or len(scored) == 1 else []


def _shared_rows(candidates: Sequence[Candidate], split: str) -> set[Row]:
    rows = [set(candidate.shares(split)) for candidate in candidates]
    return set.intersection(*rows) if rows else set()


def _got_worse(record: Record) -> bool:
    return bool(record.state["task"] == "train" and record.evaluation and is_worse(record.evaluation))


def _beats_prompting(record: Record) -> bool:
    prompted = prompting_if_better(record.evaluation) if record.evaluation else None
    return not prompted or direction(prompted["gain"]) == "better"


def _why_apart(candidates: Sequence[Candidate]) -> str:
    first = candidates[0]
    if all(other.scale == first.scale for other in candidates):
        return "share no test row"
    if first.by_reward:
        return "have different rewards, whose means are not on one scale"
    return "have different judges, for which `correct` may not mean the same"


def _listed(candidates: Sequence[Candidate]) -> str:
    if len(candidates) > _CANDIDATES_NAMED:
        return f"{len(candidates)} others"
    return " and ".join(candidate.label for candidate in candidates)


def _rank(found: Interval | None) -> float:
    return -value_of(found) if found else math.inf
