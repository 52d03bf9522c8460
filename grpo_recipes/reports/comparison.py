"""Compares runs: pools those that differ only in their seed, picks the best, and tests the others against it."""

import json
import math
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

import yaml

from grpo_recipes.core.errors import InputError
from grpo_recipes.evaluation import figures
from grpo_recipes.evaluation.harm import direction, is_worse
from grpo_recipes.evaluation.results import gain_of, interval_of
from grpo_recipes.evaluation.statistics import holm
from grpo_recipes.reports.record import Record, Row
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Gain, Interval, value_of
from grpo_recipes.system.secrets import flatten

_NOT_A_DIFFERENCE = (
    *("seed", "output_dir", "origin.", "wandb.", "check."),
    *("backend.wait", "backend.poll_seconds", "backend.max_parallel"),
)
_CHOSEN_BY_THE_PLAN = (
    *("trainer.activation_checkpointing", "trainer.save_steps", "trainer.warmup_steps"),
    *("sft.activation_checkpointing", "sft.save_steps"),
)
_SETTINGS_IN_A_LABEL, _CANDIDATES_NAMED = 3, 2
# The table's columns after the settings.
FIGURES = ("runs", "validation", "test before", "test after", "by seed", "against the best", "p", "name")


@dataclass(eq=False)
class Candidate:
    """Runs with the same settings. `settings` has only those that set it apart from the other candidates."""

    settings: dict[str, str]
    records: list[Record] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    against_best: Gain | None = None

    @property
    def written_settings(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items())

    @property
    def label(self) -> str:
        """The runs' names. Several seeds are better known by the few settings that they have in common."""
        if len(self.records) > 1 and 0 < len(self.settings) <= _SETTINGS_IN_A_LABEL:
            return self.written_settings
        return ", ".join(self.names)

    @property
    def scale(self) -> object:
        """Only figures that have this in common can be compared."""
        reward = self.records[0].run.reward
        return reward.terms if self.by_reward else reward.judge and reward.judge.target

    @property
    def evaluated(self) -> list[Record]:
        return [record for record in self.records if record.evaluation]

    @property
    def by_seed(self) -> list[float]:
        return [statistics.fmean(found.values()) for record in self.evaluated if (found := record.verdicts("test"))]

    @property
    def by_reward(self) -> bool:
        return any(record.by_reward for record in self.records)

    def shares(self, split: str) -> dict[Row, Fraction]:
        """For each row that all its runs answered, the share of them that got it right, or their mean reward."""
        verdicts = [record.verdicts(split) for record in self.evaluated]
        rows = [row for row in (verdicts[0] if verdicts else ()) if all(row in found for found in verdicts)]
        return {row: Fraction(sum(found[row] for found in verdicts)) / len(verdicts) for row in rows}

    def accuracy(self, split: str, rows: Collection[Row] | None = None) -> Interval | None:
        """On those of its rows that are among `rows`, or on all of them."""
        shares = {row: share for row, share in self.shares(split).items() if rows is None or row in rows}
        units = [row.conversation for row in shares]
        return interval_of(list(shares.values()), units, self.by_reward) if shares else None


class Comparison:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        records = [Record(folder) for folder in {folder.path.resolve(): folder for folder in folders}.values()]
        if len({record.by_reward for record in records if record.evaluation}) > 1:
            raise InputError(
                "Some of these runs were measured by accuracy and others by their mean reward, so they cannot be "
                "ranked. Compare each kind apart, or give all the same reward.measure."
            )
        self.names = _names(records)
        candidates = _pooled(self.names)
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
        test = self.best and self.best.accuracy("test", rows)
        if not (self.best and test):
            return f"The runs cannot be ranked, because they {_why_apart(self.apart)}."
        figure = f"{figures.accuracy(test)} on {len(rows)} test rows"
        chosen = "The winner on the validation rows" if self.chosen_on_validation else "The highest"
        sentences = [f"{chosen} is {self.best.label}, with {figure}.", self._standing()]
        if len(self.candidates) == 1:
            sentences = [f"All runs have the same settings. Together they have {figure}."]
        if all(map(_got_worse, self.best.evaluated)):
            sentences.insert(0, "Even the best got worse in training.")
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
        form = ".3f" if candidate.by_reward else ".1%"
        by_seed = [format(value, form) for value in candidate.by_seed]
        statuses = [record.state["status"] for record in candidate.records]
        validation, test, gain = candidate.accuracy("validation"), candidate.accuracy("test"), candidate.against_best
        return {
            "runs": ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)),
            "validation": figures.figure(validation) if validation else "",
            "test before": format(statistics.fmean(before), form) if before else "",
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
            if rows := [row for row in best if row in shares]:
                units, ours, theirs = [r.conversation for r in rows], [best[r] for r in rows], [shares[r] for r in rows]
                candidate.against_best = gain_of(ours, theirs, units, candidate.by_reward)
        gains = [candidate.against_best for candidate in self.candidates if candidate.against_best]
        for gain, p in zip(gains, holm([gain["p"] for gain in gains]), strict=True):
            gain["p"] = p

    def _overlaps(self, other: Candidate) -> bool:
        ours, theirs = self.best.by_seed if self.best else [], other.by_seed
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
        if close := [other.label for other in self.ranked[1:] if self._overlaps(other)]:
            warnings.append(
                f"A seed of {close[0]} did as well as a seed of the best. The tests do not cover the variation "
                "between seeds, so run more of them before you rely on the order."
            )
        if missing := [self.names[record] for record in records if not record.evaluation]:
            warnings.append(f"Without an evaluation, these count only in the curves: {', '.join(missing)}.")
        return warnings


def _names(records: Sequence[Record]) -> dict[Record, str]:
    """Each folder's name, with as many of the folders above it as tell it from the others."""
    paths = [record.folder.path.absolute().parts for record in records]

    def name(own: tuple[str, ...]) -> str:
        depths = (depth for depth in range(1, len(own)) if [path[-depth:] for path in paths].count(own[-depth:]) == 1)
        return str(Path(*own[-next(depths, len(own)) :]))

    return dict(zip(records, map(name, paths), strict=True))


def _pooled(names: Mapping[Record, str]) -> list[Candidate]:
    """The same settings can mean other rows or other weights, once a file or a default has changed."""
    candidates: dict[str, Candidate] = {}
    for record, settings in zip(names, _differences(list(names)), strict=True):
        asked = [example.messages for (split, _), example in record.examples.items() if split == "test"]
        key = json.dumps([settings, asked, record.state["model"]["fingerprint"]])
        candidate = candidates.setdefault(key, Candidate(settings))
        candidate.records.append(record)
        candidate.names.append(names[record])
    return list(candidates.values())


def _comparable(scored: Sequence[Candidate]) -> list[Candidate]:
    """The most candidates that have one scale and test rows in common. There are none if no two have."""
    tested = {candidate: set(candidate.shares("test")) for candidate in scored}
    largest: list[Candidate] = []
    for first in scored:
        group, rows = [], tested[first]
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


def _differences(records: Sequence[Record]) -> list[dict[str, str]]:
    """A group's choice stands for the settings that it brings, unless an override names them.

    Nor is a setting a difference that the plan or an upgrade has set, unless an override names it.
    """
    settings = [flatten(record.run.shown_settings()) for record in records]
    choices = [record.run.origin.choices for record in records]
    if not any(example.tools for record in records for example in record.examples.values()):
        settings = [table | {"reward.call_syntax": None} for table in settings]
    incidental = {*_CHOSEN_BY_THE_PLAN, *_added_later(records, settings)}

    def differing(tables: Sequence[Mapping[str, object]]) -> dict[str, list[str]]:
        keys = dict.fromkeys(key for table in tables for key in table if not key.startswith(_NOT_A_DIFFERENCE))
        columns = {key: [_shown(table.get(key)) for table in tables] for key in keys}
        return {key: values for key, values in columns.items() if len(set(values)) > 1}

    named = {text.lstrip("+~").partition("=")[0] for record in records for text in record.run.origin.overrides}
    # A run from before a group existed records no choice for it, so there only the settings can differ.
    newer = {section for section in records[0].run.to_settings() if any(section not in found for found in choices)}
    groups, columns = {group: names for group, names in differing(choices).items() if group not in newer}, {}
    for key, values in differing(settings).items():
        chosen = groups.get(key.partition(".")[0])
        follows_choice = chosen and len(set(zip(chosen, values, strict=True))) == len(set(chosen))
        if key in named or not (follows_choice or key in incidental):
            columns[key] = values
    return [{key: values[index] for key, values in (groups | columns).items()} for index in range(len(records))]


def _added_later(records: Sequence[Record], settings: Sequence[Mapping[str, object]]) -> set[str]:
    """The settings that some run was stored without, and in which all the other runs agree."""
    stored = [flatten(yaml.safe_load(record.folder.config.read_bytes())) for record in records]
    lacking = {key for table, own in zip(settings, stored, strict=True) for key in table.keys() - own.keys()}
    agreed = {key for key in lacking if len({_shown(own[key]) for own in stored if key in own}) <= 1}
    # A run from before there were methods did use one.
    return {key for key in agreed if not key.startswith("method.")}


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)


def _rank(found: Interval | None) -> float:
    return -value_of(found) if found else math.inf
