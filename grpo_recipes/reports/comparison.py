"""Compares runs: pools those that differ only in their seed, picks the best, and tests the others against it."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.secrets import flatten
from grpo_recipes.evaluation import wording
from grpo_recipes.evaluation.results import gain_of, interval_of
from grpo_recipes.evaluation.statistics import holm
from grpo_recipes.reports.record import Record, Row
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.results import Gain, Interval, value_of

_NOT_A_DIFFERENCE = (
    *("seed", "output_dir", "origin.", "wandb.", "check."),
    *("backend.wait", "backend.poll_seconds", "backend.max_parallel"),
)
# Their defaults have changed, or the plan has chosen them. They are a difference only where somebody has set them.
_ONLY_IF_NAMED = (
    *("eval.max_size", "eval.keep_best_stage", "strategy.saved_dtype", "checkpoint_minutes"),
    *("trainer.activation_checkpointing", "trainer.save_steps", "sft.activation_checkpointing", "sft.save_steps"),
)
_ABOUT_CALLS = ("reward.call_syntax", "reward.strict")


@dataclass
class Candidate:
    """Runs with the same settings. `settings` has only those that set it apart from the other candidates."""

    settings: dict[str, str]
    records: list[Record] = field(default_factory=list)
    against_best: Gain | None = None

    @property
    def label(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.settings.items()) or self.records[0].state["name"]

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

    def accuracy(self, split: str) -> Interval | None:
        shares = self.shares(split)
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
        by_settings: dict[str, Candidate] = {}
        for record, settings in zip(records, _differences(records), strict=True):
            by_settings.setdefault(json.dumps(settings), Candidate(settings)).records.append(record)
        scored = [candidate for candidate in by_settings.values() if candidate.shares("test")]
        self.chosen_on_validation = bool(scored) and all(candidate.shares("validation") for candidate in scored)
        split = "validation" if self.chosen_on_validation else "test"
        self.candidates = sorted(by_settings.values(), key=lambda candidate: _rank(candidate.accuracy(split)))
        self.best = self.candidates[0] if scored else None
        self._test_against_best()
        self.warnings = self._warnings(records, scored)

    def conclusion(self) -> str:
        if not self.best or not (test := self.best.accuracy("test")):
            return "No run has been evaluated, so there is nothing to choose by."
        figure = f"{wording.accuracy(test)} on {len(self.best.shares('test'))} test rows"
        others = [candidate.against_best for candidate in self.candidates if candidate.against_best]
        if len(self.candidates) == 1:
            return f"All runs have the same settings. Together they have {figure}."
        chosen = "The winner on the validation rows" if self.chosen_on_validation else "The highest"
        sentence = f"{chosen} is {self.best.label}, with {figure}."
        directions = [wording.direction(gain) for gain in others]
        if directions and set(directions) == {"worse"}:
            return f"{sentence} Its runs are clearly ahead of all others there."
        if ahead := directions.count("better"):
            return f"{sentence} There it is clearly behind {ahead} of the others."
        unclear = "the other" if len(others) == 1 else f"{directions.count('unclear')} of the others"
        return f"{sentence} The data cannot tell it from {unclear}." if others else sentence

    def table(self) -> list[list[str]]:
        """The header, then the candidates from the best down. A column that would be empty is left out."""
        rows = [candidate.settings | self._figures(candidate) for candidate in self.candidates]
        columns = [name for name in rows[0] if any(row[name] for row in rows)]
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
            "validation": wording.figure(validation) if validation else "",
            "test before": format(statistics.fmean(before), form) if before else "",
            "test after": wording.accuracy(test) if test else "",
            "by seed": ", ".join(by_seed) if len(by_seed) > 1 else "",
            "against the best": wording.difference(gain) if gain else "",
            "p": f"{gain['p']:.2g}" if gain else "",
        }

    def _test_against_best(self) -> None:
        best = self.best.shares("test") if self.best else {}
        for candidate in self.candidates[1:]:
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

    def _warnings(self, records: list[Record], scored: list[Candidate]) -> list[str]:
        warnings = []
        evaluated = [record for record in records if record.evaluation]
        for split in ("test", "validation") if self.chosen_on_validation else ("test",):
            rows = [record.verdicts(split).keys() for record in evaluated]
            if other := next((run for run, found in zip(evaluated, rows, strict=True) if found != rows[0]), None):
                warnings.append(
                    f"{evaluated[0].folder.path.name} and {other.folder.path.name} were evaluated on different "
                    f"{split} rows, so their accuracies are not comparable. The tests use only rows in common."
                )
        if len(scored) > 1 and not self.chosen_on_validation:
            warnings.append(
                "Not every run has validation rows, so the order follows the test rows, and the highest figure is "
                "too high. Set eval.validation_size."
            )
        if close := [other.label for other in scored if other is not self.best and self._overlaps(other)]:
            warnings.append(
                f"A seed of {close[0]} did as well as a seed of the best. The tests do not cover the variation "
                "between seeds, so run more of them before you rely on the order."
            )
        if len({record.run.reward.judge and record.run.reward.judge.target for record in evaluated}) > 1:
            warnings.append("The runs have different judges, so `correct` may not mean the same in all of them.")
        if any(record.by_reward and record.run.reward.terms != evaluated[0].run.reward.terms for record in evaluated):
            warnings.append("The runs have different rewards, so their mean rewards are not on one scale.")
        if missing := [record.folder.path.name for record in records if not record.evaluation]:
            warnings.append(f"Without an evaluation, these count only in the curves: {', '.join(missing)}.")
        return warnings


def _differences(records: Sequence[Record]) -> list[dict[str, str]]:
    """A group's choice stands for the settings that it brings, unless an override names them."""
    settings = [flatten(record.run.to_settings()) for record in records]
    choices = [record.run.origin.choices for record in records]
    has_tools = any(example.tools for record in records for example in record.examples.values())
    for table in settings:
        # Their defaults have changed since the first release, which means nothing for rows without tools.
        table |= {} if has_tools else dict.fromkeys(_ABOUT_CALLS)
        table |= {} if any(record.run.tools.use for record in records) else {"tools.straggler_seconds": None}
        # The first release's rule splits most data as today's default does. Where it does not, a warning says so.
        table["dataset.split_by"] = table["dataset.split_by"].replace("first_request", "conversation")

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
        if key in named or not (follows_choice or key in _ONLY_IF_NAMED):
            columns[key] = values
    return [{key: values[index] for key, values in (groups | columns).items()} for index in range(len(records))]


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value)


def _rank(found: Interval | None) -> float:
    return -value_of(found) if found else math.inf
