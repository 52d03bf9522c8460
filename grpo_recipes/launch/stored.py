"""Lets what a run stored win over today's defaults: its settings, its model and its rows."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from grpo_recipes.config.compose import keys_in_own_files
from grpo_recipes.core.errors import InputError
from grpo_recipes.data.families import families, fingerprint
from grpo_recipes.run.compose import compose_run
from grpo_recipes.run.models import ModelSource, find_model
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import RunState
from grpo_recipes.system.secrets import flatten

_ABSENT = object()
_ABOUT_THE_LAUNCH = ("output_dir", "origin", "backend.dry_run", "backend.wait")


@dataclass(frozen=True)
class Stored:
    """A run that has trained or is submitted.

    With `insists`, its rows are used even where they came from a file that may change.
    """

    folder: RunFolder
    run: Run
    state: RunState
    insists: bool = False

    @classmethod
    def of(cls, folder: RunFolder, insists: bool = False) -> "Stored | None":
        if not (folder.state.exists() and folder.config.exists()):
            return None
        # A job that still waits for its machines has its settings already.
        if not (insists or folder.has_progress() or (folder.read_job() and folder.is_unfinished())):
            return None
        return cls(folder, Run.from_folder(folder), folder.read_state(), insists)

    def settings_for(self, run: Run) -> Run:
        """Only what the person changed counts, which shows against today's composition of the earlier command."""
        stored, now = self.run.to_settings(), run.to_settings()
        if self.insists or all(stored[key] == now[key] for key in now if key not in _ABOUT_THE_LAUNCH):
            return run
        earlier, origin = self.run.origin, run.origin
        # Only in its own folder may the earlier command hold a key.
        place = QuotedString(str(self.folder.path), Quote.single).with_quotes()
        overrides = [*earlier.overrides, f"output_dir={place}"]
        try:
            base = compose_run(overrides, origin.config_dir, earlier.config_name, earlier.sweep).to_settings()
        except InputError:
            return run
        typed = {text.lstrip("+~").partition("=")[0] for text in origin.overrides} - set(origin.choices)
        own = keys_in_own_files(origin.overrides, origin.config_dir, origin.config_name)
        return Run.from_settings(_merge(stored, base, now, {*typed, *own, *_ABOUT_THE_LAUNCH}))

    def model_for(self, run: Run) -> ModelSource:
        if (run.model.id, run.model.revision) != (self.run.model.id, self.run.model.revision):
            return find_model(run.model.id, run.model.revision)
        return _find_again(ModelSource(**self.state["model"]), run.model.id, "model.id")

    def teacher_for(self, name: str) -> ModelSource:
        if name != self.run.teacher.model or "teacher" not in self.state:
            return find_model(name, None, "teacher.model")
        return _find_again(ModelSource(**self.state["teacher"]), name, "teacher.model")

    def has_rows_for(self, run: Run) -> bool:
        """The person's own data is read again, so that an edit to it does not go unnoticed."""
        if not (self.folder.data.is_dir() and rows_settings(run) == rows_settings(self.run)):
            return False
        if run.eval.baseline and not run.eval.endpoint and self._was_trained_on_test_rows(run.eval.baseline):
            return False
        sources = flatten({"dataset": run.to_settings()["dataset"], "test": run.to_settings()["eval"]["dataset"]})
        return self.insists or not any(_is_own(key, value) for key, value in sources.items())

    def _was_trained_on_test_rows(self, baseline: str) -> bool:
        tested = families([row.example for name in ("test", "earlier") for row in self.folder.read_split(name)])
        return not trained_on(find_model(baseline, None, "eval.baseline")).isdisjoint(map(fingerprint, tested))


def rows_settings(run: Run) -> tuple[object, ...]:
    """All that the rendered splits depend on, beside the tokenizer."""
    sizes = run.eval.size, run.eval.max_size, run.eval.validation_size
    held_out = *sizes, run.eval.keep_best, run.eval.keep_best_stage, run.eval.dataset, run.eval.earlier
    template = run.model.chat_template, run.model.thinking, run.trainer.get("chat_template_kwargs")
    return (
        run.dataset,
        run.reward_needs,
        run.augment,
        run.tools.use,
        run.tools.writes,
        *held_out,
        run.prompt,
        run.reward.call_syntax,
        *template,
    )


def _find_again(stored: ModelSource, given: str, setting: str) -> ModelSource:
    """The Hub's commit of that time, or the folder that a relative path meant."""
    if stored.revision and not stored.adapter:
        return stored
    names = (given, stored.adapter or stored.base)
    for name in names:
        if Path(name).expanduser().is_dir():
            return find_model(name, None, setting)
    raise InputError(f"{setting}: the run began from {names[1]}, which is not here. Add {setting}=FOLDER.")


def _is_own(key: str, value: object) -> bool:
    if key.endswith("_target_"):
        return not str(value).startswith("grpo_recipes.")
    paths = value if isinstance(value, list) else [value]
    return any(glob.glob(os.path.expanduser(path)) or os.path.exists(path) for path in paths if isinstance(path, str))


def _merge(stored: Any, base: Any, now: Any, typed: Collection[str], path: str = "") -> Any:
    if path in typed:
        return now
    sections = all(isinstance(value, dict) for value in (stored, base, now))
    if not sections or now.get("_target_") != base.get("_target_"):
        overridden = any(key.startswith(f"{path}.") for key in typed)
        return stored if now == base and not overridden else now
    merged = {}
    for key in stored | base | now:
        was, default, value = (side.get(key, _ABSENT) for side in (stored, base, now))
        merged[key] = _merge(was, default, value, typed, f"{path}.{key}".lstrip("."))
    return {key: value for key, value in merged.items() if value is not _ABSENT}
