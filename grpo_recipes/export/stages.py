"""Which of a run's models is exported, and the figures that belong to it."""

import copy
from typing import cast

from grpo_recipes.core.errors import InputError
from grpo_recipes.evaluation import harm, wording
from grpo_recipes.evaluation.results import earlier_result, scored_samples, summarise
from grpo_recipes.reports.record import Record
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.store.checkpoints import OUTCOME
from grpo_recipes.store.files import read_json
from grpo_recipes.store.folder import HELD_OUT
from grpo_recipes.store.results import Accuracy, Evaluation


def choose_model(record: Record, stage: str | None) -> Record:
    """The record as if the run had ended with that stage. A worse model is given only where its stage is named."""
    if record.state["task"] != "train":
        raise InputError(f"{record.folder.path} is an evaluation, and holds no model. Name a training run's folder.")
    names = list(record.run.method.stages)
    name = stage or record.kept_stage
    if name not in names:
        raise InputError(f"stage={name}: the stages of this run are {', '.join(names)}.")
    choices = " or ".join(f"stage={each}" for each in names if record.model_after(each).is_dir() or _is_remote(record))
    if not record.model_after(name).is_dir():
        which = f" after {wording.stage_name(name)}" if stage else ""
        step = "Run `fetch` first" if record.folder.has_remote_model() else "Finish its training first"
        other = f", or export another with {choices}" if choices and not _is_remote(record) else ""
        raise InputError(f"{record.folder.path} holds no model{which}. {step}{other}.")
    if not stage and record.evaluation and harm.is_worse(record.evaluation):
        raise InputError(f"{wording.conclusion(record.evaluation)} So name the model that you want, with {choices}.")
    if not stage and _is_undecided(record):
        raise InputError(f"The run ended before it chose a stage. Resume it, or name the model with {choices}.")
    trained = names[: names.index(name) + 1]
    chosen = copy.copy(record)
    chosen.model = record.model_after(name)
    chosen.steps = {each: steps if each in trained else [] for each, steps in record.steps.items()}
    if name != record.kept_stage:
        chosen.evaluation = _evaluation_after(record, name)
    return chosen


def _is_undecided(record: Record) -> bool:
    has_choice = record.state.get("finished_stages") and record.state["data"]["rows"]["validation"]
    return bool(has_choice) and not record.evaluation and record.state["status"] != "finished"


def _is_remote(record: Record) -> bool:
    return bool(record.state["job"])


def _evaluation_after(record: Record, name: str) -> Evaluation | None:
    whole = record.evaluation
    evaluation = _from_answers(record, name)
    stages = whole.get("stages", []) if whole else []
    place = next((place for place, stage in enumerate(stages) if stage["name"] == name), None)
    if not (whole and place):
        return evaluation
    if not evaluation:
        # The stage kept no answers, so there is no gain over the start.
        evaluation = Evaluation(n=whole["n"], before=whole["before"], after=cast(Accuracy, stages[place]), gain=None)
    evaluation["stages"] = stages[: place + 1]
    evaluation["best_step"] = stages[place].get("best_step")
    return evaluation


def _from_answers(record: Record, name: str) -> Evaluation | None:
    file = record.folder.stage_result(name) / OUTCOME
    answers = read_json(file, lambda outcome: outcome["answers"]) if file.exists() else []
    if not answers:
        return None
    held_out = {split: record.folder.read_split(split) for split in HELD_OUT}
    by_reward = measures_reward(record.run.reward, list(record.examples.values()))
    samples, examples = scored_samples(held_out, record.baseline, answers, by_reward)
    evaluation = summarise(samples, examples, by_reward)
    earlier = earlier_result(record.run, samples, examples, by_reward)
    if earlier:
        evaluation["earlier"] = earlier
    return evaluation
