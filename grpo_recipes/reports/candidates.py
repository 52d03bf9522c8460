"""The candidates of a comparison: runs that differ only in their seed count as one."""

import json
import statistics
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from grpo_recipes.evaluation.results import interval_of
from grpo_recipes.reports.differences import differing_settings
from grpo_recipes.reports.record import Record, Row
from grpo_recipes.rewards.llm_judge import replies
from grpo_recipes.store.results import Gain, Interval

_SETTINGS_IN_A_LABEL = 3
# The settings that change what these judges take as correct.
_RULES_OF_JUDGES = {
    "strict": ("grpo_recipes.rewards.tool_call.",),
    "marked_answers": ("grpo_recipes.rewards.maths.", "grpo_recipes.rewards.final_answer."),
}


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
        if self.by_reward:
            return reward.terms
        judge = (reward.judge or next(iter(reward.terms.values()))).target
        rules = [getattr(reward, setting) for setting, judges in _RULES_OF_JUDGES.items() if judge.startswith(judges)]
        # A judge of replies takes away from what the others find correct.
        reviewers = [term for term in reward.terms.values() if term.target.startswith(replies.__name__)]
        return judge, *rules, *(str([term.options["model"], term.options.get("rubric")]) for term in reviewers)

    @property
    def evaluated(self) -> list[Record]:
        return [record for record in self.records if record.evaluation]

    @property
    def by_seed(self) -> list[float]:
        verdicts = [record.verdicts("test") for record in self.evaluated]
        return [statistics.fmean(found.values()) for found in verdicts if found]

    @property
    def by_reward(self) -> bool:
        return any(record.by_reward for record in self.records)

    def shares(self, split: str) -> dict[Row, Fraction]:
        """For each row that all its runs answered, the share of them that got it right, or their mean reward."""
        verdicts = [record.verdicts(split) for record in self.evaluated]
        if not verdicts:
            return {}
        rows = [row for row in verdicts[0] if all(row in found for found in verdicts)]
        return {row: Fraction(sum(found[row] for found in verdicts)) / len(verdicts) for row in rows}

    def accuracy(self, split: str, rows: Collection[Row] | None = None) -> Interval | None:
        """On those of its rows that are among `rows`, or on all of them."""
        shares = {row: share for row, share in self.shares(split).items() if rows is None or row in rows}
        units = [row.conversation for row in shares]
        return interval_of(list(shares.values()), units, self.by_reward) if shares else None


def pool_seeds(names: Mapping[Record, str]) -> list[Candidate]:
    """The same settings can mean other rows or other weights, once a file or a default has changed."""
    candidates: dict[str, Candidate] = {}
    for record, settings in zip(names, differing_settings(list(names)), strict=True):
        asked = [example.messages for (split, _), example in record.examples.items() if split == "test"]
        key = json.dumps([settings, asked, record.state["model"]["fingerprint"]])
        candidate = candidates.setdefault(key, Candidate(settings))
        candidate.records.append(record)
        candidate.names.append(names[record])
    return list(candidates.values())


def distinct_names(records: Sequence[Record]) -> dict[Record, str]:
    """Each folder's name, with as many of the folders above it as tell it from the others."""
    paths = [record.folder.path.absolute().parts for record in records]

    def name(own: tuple[str, ...]) -> str:
        for depth in range(1, len(own)):
            if [path[-depth:] for path in paths].count(own[-depth:]) == 1:
                return str(Path(*own[-depth:]))
        return str(Path(*own))

    return dict(zip(records, map(name, paths), strict=True))
