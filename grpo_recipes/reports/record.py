"""All that a report reads from a run folder."""

import functools
import hashlib
import json
import shlex
from collections.abc import Sized
from dataclasses import dataclass, field
from pathlib import Path

from grpo_recipes.core.example import Example, portable_answer
from grpo_recipes.data.families import families
from grpo_recipes.evaluation.results import outcome_of, summarise
from grpo_recipes.reports.part_history import Collapse, PartHistory, collapses, part_histories
from grpo_recipes.run.run import Run
from grpo_recipes.store import migrate
from grpo_recipes.store.files import DamagedFile
from grpo_recipes.store.folder import HELD_OUT, RunFolder
from grpo_recipes.store.results import Evaluation, Gain, SampledGroup, StageResult


@dataclass(frozen=True)
class Row:
    """Known by its content, since ids may repeat among datasets and prompts differ among models."""

    digest: str
    conversation: str = field(compare=False)


class Record:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.state = folder.read_state()
        self.run = Run.from_folder(folder)
        # The model that the figures are about. An export of another stage changes both.
        self.model = folder.model
        try:
            # The metrics of each step, by stage. A stage that the run does not have has none.
            self.steps = {log.stage: log.written(skip_damaged=False) for log in folder.step_logs}
            self.evaluation = folder.read_evaluation()
            self.samples = folder.read_samples()
            self.baseline = folder.read_baseline()
            if self.evaluation:
                parts = filter(
                    None, [self.evaluation, self.evaluation.get("validation"), self.evaluation.get("earlier")]
                )
                _require_rows(folder.samples, self.samples, sum(part["n"] for part in parts))
        except DamagedFile as error:
            fix = "Restore it from a copy, or move it away to go on without it."
            raise DamagedFile(error.path, error.cause, fix) from error
        if self.evaluation:
            self.evaluation = migrate.evaluation(self.evaluation, self._recount)

    def _recount(self) -> Evaluation | None:
        keys = [(sample["split"], sample["id"]) for sample in self.samples]
        if keys and all(key in self.examples for key in keys):
            return summarise(self.samples, [self.examples[key] for key in keys])
        return None

    @functools.cached_property
    def examples(self) -> dict[tuple[str, str], Example]:
        """The held-out ones, by split and id."""
        splits = {name: self.folder.read_split(name) for name in HELD_OUT}
        for name, rows in splits.items():
            _require_rows(self.folder.split(name), rows, self.state["data"]["rows"].get(name, 0))
        return {(name, row.example.id): row.example for name, rows in splits.items() for row in rows}

    @functools.cached_property
    def groups(self) -> list[SampledGroup]:
        """A step keeps its groups before it learns from them, and may never have ended."""
        steps = {line["step"] for line in self.steps["grpo"]}
        return [group for group in self.folder.grpo.read_groups() if group["step"] in steps]

    @property
    def knows_correct(self) -> bool:
        """Whether anything said which of training's completions were correct."""
        return any("full_match_rate" in line for line in self.steps["grpo"])

    @functools.cached_property
    def part_histories(self) -> list[PartHistory]:
        return part_histories(self.steps["grpo"])

    @functools.cached_property
    def collapses(self) -> list[Collapse]:
        return collapses(self.part_histories, self.run.group_size)

    @property
    def gain(self) -> Gain | None:
        return self.evaluation["gain"] if self.evaluation else None

    def gain_of_stage(self, name: str) -> Gain | None:
        """Over the model that the stage began with."""
        if list(self.run.method.stages) == [name]:
            return self.gain
        return next((stage.get("gain") for stage in self.stage_results if stage["name"] == name), None)

    @property
    def stage_results(self) -> list[StageResult]:
        """The figures before training, and then those after each stage."""
        return self.evaluation.get("stages", []) if self.evaluation else []

    @property
    def kept_stage(self) -> str:
        """The stage whose model is the run's. A guard may have ended the run before its last."""
        if self.evaluation and self.evaluation.get("stages"):
            return self.evaluation.get("best_stage", self.evaluation["stages"][-1]["name"])
        stages = list(self.run.method.stages)
        return next((name for name in stages if name not in self.state.get("finished_stages", [])), stages[-1])

    def model_after(self, stage: str) -> Path:
        """Where it lies, if it has been saved and is on this machine."""
        return self.folder.model if stage == self.kept_stage else self.folder.stage_result(stage)

    def units(self, split: str) -> list[str]:
        """The conversation of each row of a held-out split."""
        return families([example for (name, _), example in self.examples.items() if name == split])

    @property
    def by_reward(self) -> bool:
        return bool(self.evaluation and "mean_reward" in self.evaluation["after"])

    def verdicts(self, split: str) -> dict[Row, float]:
        """Whether each row is correct, or its reward where the run was measured by that."""
        ids = [row for name, row in self.examples if name == split]
        units = dict(zip(ids, self.units(split), strict=True))
        found = {}
        for sample in self.samples:
            if sample["split"] == split:
                example = self.examples.get((split, sample["id"]))
                asked = example.messages if example else sample["prompt"]
                content = json.dumps([sample["id"], asked, portable_answer(sample["answer"])])
                digest = hashlib.sha256(content.encode()).hexdigest()
                found[Row(digest, units.get(sample["id"], digest))] = outcome_of(sample["after"], self.by_reward)
        return found

    def series(self, stage: str, metric: str) -> list[tuple[float, float]]:
        return [(line["step"], line[metric]) for line in self.steps[stage] if line.get(metric) is not None]

    def steps_taken(self) -> str:
        """For example "20 of 20 SFT steps and 3 of 8 GRPO steps". GRPO on its own just takes "steps"."""
        logs = [log for log in self.folder.step_logs if log.counts(self.state)["max_steps"]]
        names_stages = not all(log.is_main for log in logs)
        counts = []
        for log in logs:
            steps = f"{self.run.method.label(log.stage) or log.stage.upper()} steps" if names_stages else "steps"
            counts.append(f"{len(self.steps[log.stage])} of {log.counts(self.state)['max_steps']} {steps}")
        return " and ".join(counts)

    def command(self) -> str:
        origin = self.run.origin
        words = ["grpo-recipes"]
        if self.state["task"] == "eval":
            words.append("eval")
        words += self.run.shown_settings()["origin"]["overrides"]
        if origin.sweep and self.run.eval.validation_size is None and self.state["task"] == "train":
            words.append(f"eval.validation_size={self.state['data']['rows']['validation']}")
        if origin.config_dir:
            words.append(f"--config-dir={origin.config_dir}")
        if origin.config_name != "config":
            words.append(f"--config-name={origin.config_name}")
        return shlex.join(words)


def _require_rows(path: Path, rows: Sized, count: int) -> None:
    """A file that was cut short would give figures for fewer rows, in silence."""
    if path.exists() and len(rows) != count:
        raise DamagedFile(path, f"it holds {len(rows)} whole rows, and should hold {count}")
