"""Reads the likely cause from the metrics of a run that did not learn, and says which settings to try."""

from dataclasses import dataclass
from statistics import fmean

from grpo_recipes.config.schema import Method
from grpo_recipes.evaluation.harm import direction, harmful_stages
from grpo_recipes.reports.part_findings import dead_parts, traded_parts
from grpo_recipes.reports.record import Record

_SIGNAL_IS_RARE = 0.25
_NEARLY_ALWAYS = 0.9
_HARDLY_EVER = 0.05
_CLEAR_CHANGE = 0.1
_FEW_PROMPTS = 500
_LOW_LOSS = 0.05
_MANY_BROKEN = 0.05
# A row that was seen only once was new when it was answered.
_PASSES_TO_MEMORISE = 2
_STEPS_OR_REWARD = "GRPO's steps are too large, or the reward favours wrong answers, which the verb `score` shows."


@dataclass(frozen=True)
class Advice:
    cause: str
    overrides: list[str]


def advise(record: Record) -> Advice | None:
    state = record.state
    guarded = state["status"] == "stopped" and not (state["reason"] or "").startswith("interrupted")
    if state["task"] != "train" or not (guarded or state["status"] == "finished"):
        return None
    if record.run.method.distills and record.steps["grpo"]:
        did_harm = record.collapses or _harm(record)
        return _distillation(record) if guarded or did_harm or _failed_to_learn(record) else None
    of_parts = _collapse(record) or _forgetting(record) or _dead_parts(record)
    if of_parts:
        return _broken_steps(record) or _flawed_reward(record) or of_parts
    harm = _harm(record)
    if harm:
        return harm
    if not (guarded or _failed_to_learn(record)):
        return None
    if record.steps["sft"] and not record.steps["grpo"]:
        return _supervised(record)
    broken = _broken_steps(record)
    if broken or not record.steps["grpo"]:
        return broken
    if not record.series("grpo", "full_match_rate"):
        return _without_verdicts(record)
    return _flawed_reward(record) or _no_signal(record) or _little_effect(record)


def _failed_to_learn(record: Record) -> bool:
    """By the held-out rows, or else by the share of correct completions in training."""
    if not any(record.steps.values()):
        return False
    if record.gain:
        return direction(record.gain) != "better"
    if not record.series("grpo", "full_match_rate"):
        return False
    first, last = _trend(record, "full_match_rate")
    return last - first <= _CLEAR_CHANGE


def _collapse(record: Record) -> Advice | None:
    """Also in a run that gained, since the other parts can hide it."""
    if not record.collapses:
        return None
    return Advice(
        "What the other rows taught has crowded a part out. Once all its completions are wrong, its groups have "
        "no right answer to learn from, so it rarely comes back. It needs smaller steps, more tries or gold answers.",
        [*_for_weak_parts(record), *_rate(record, 0.5)],
    )


def _forgetting(record: Record) -> Advice | None:
    traded = traded_parts(record)
    if not traded:
        return None
    gained, lost = traded
    return Advice(
        f"Training gained on {gained} at the cost of {lost}. A model forgets what its steps do not show it, so the "
        "training rows need to cover every part, also those that it has mastered.",
        [*_adaptive_drawing(record), "trainer.beta=0.04", *_rate(record, 0.5)],
    )


def _dead_parts(record: Record) -> Advice | None:
    gain = record.gain_of_stage("grpo")
    dead = dead_parts(record) if gain and direction(gain) != "better" else None
    if not dead:
        return None
    cause = f"The model is almost never right on {dead}, so those groups have no right answer to learn from."
    overrides = _for_weak_parts(record)
    if record.run.origin.choices.get("reward") == "tool_call_graded":
        cause += " Only partial credit ranks their completions, and it may lead to another wrong answer."
        overrides.append("reward=tool_call")
    return Advice(f"{cause} They need gold answers or more tries, and larger steps would not help.", overrides)


def _for_weak_parts(record: Record) -> list[str]:
    run = record.run
    # Where the rows have no gold answers, `check` says so.
    guided = ["method=guided"] if run.method == Method() else []
    return [*_adaptive_drawing(record), *guided, f"trainer.num_generations={2 * run.group_size}"]


def _adaptive_drawing(record: Record) -> list[str]:
    return ["batch.draw=adaptive"] if record.run.batch.draw == "epochs" else []


def _harm(record: Record) -> Advice | None:
    """For a run of several stages, whose gain overall may hide that GRPO did harm."""
    harmful = harmful_stages(record.evaluation) if record.evaluation else []
    if not (record.steps["grpo"] and any(stage["name"] == "grpo" for _, stage in harmful)):
        return None
    return _flawed_reward(record) or _broken_steps(record) or Advice(_STEPS_OR_REWARD, _rate(record, 0.3))


def _flawed_reward(record: Record) -> Advice | None:
    reward_at_first, reward = _trend(record, "reward")
    at_first, correct = _trend(record, "full_match_rate")
    if reward <= reward_at_first or at_first - correct <= _CLEAR_CHANGE:
        return None
    return Advice(
        f"The reward rose from {reward_at_first:.3g} to {reward:.3g} while correct completions fell from "
        f"{at_first:.0%} to {correct:.0%}, so it probably favours wrong answers. Try some of them with the verb "
        "`score`. If the reward is sound, the steps are too large.",
        _rate(record, 0.3),
    )


def _supervised(record: Record) -> Advice:
    if _overflowed(record):
        rate = record.run.sft.get("learning_rate", 2e-5)
        return Advice("The numbers overflowed in the supervised stage.", [f"sft.learning_rate={rate / 10:.1e}"])
    steps = record.steps["sft"]
    first, last = _first_and_last_third([step["loss"] or 0 for step in steps])
    cause = f"The loss on the gold answers went from {first:.2g} to {last:.2g}"
    if last < _LOW_LOSS:
        hint = "so the model has learned them. It needs more varied rows, or GRPO to correct its own mistakes."
        return Advice(f"{cause}, {hint}", ["method=sft_grpo"])
    return Advice(f"{cause}, so they are not learned yet.", [f"sft.max_steps={3 * len(steps)}"])


def _distillation(record: Record) -> Advice:
    """The teacher gives every group a signal, so the advice on rewards and gold answers does not apply."""
    broken = _broken_steps(record)
    if broken:
        return broken
    first, last = _trend(record, "teacher_kl")
    course = f"The KL divergence from the teacher went from {first:.2g} to {last:.2g}"
    if last - first > _CLEAR_CHANGE * abs(first):
        return Advice(f"{course}, so the steps are probably too large.", _rate(record, 0.3))
    if last > first / 2:
        longer = f"trainer.max_steps={3 * len(record.steps['grpo'])}"
        return Advice(f"{course}, so the run is too short, or its steps are too small.", [longer, *_rate(record, 3)])
    weight = record.run.method.reward_weight or 0.5
    return Advice(
        f"{course}, so the student follows it, and the teacher may be no better at this task. Test the teacher with "
        "the verb `eval`, or learn more from the reward.",
        [f"method.stages.grpo.reward_weight={2 * float(weight):g}"] if record.run.reward.terms else [],
    )


def _without_verdicts(record: Record) -> Advice:
    """Where nothing says what is correct, only the reward's course can tell."""
    first, last = _trend(record, "reward")
    _, signal = _trend(record, "signal_rate")
    if signal < _SIGNAL_IS_RARE:
        cause = f"Only {signal:.0%} of the groups had rewards that differ. The reward needs finer steps, or more tries."
        return Advice(cause, [f"trainer.num_generations={2 * record.run.group_size}"])
    cause = f"The reward went from {first:.3g} to {last:.3g} in training. The run may be too short to show a gain."
    return Advice(cause, [f"trainer.max_steps={3 * len(record.steps['grpo'])}"])


def _broken_steps(record: Record) -> Advice | None:
    run = record.run
    if _overflowed(record):
        return Advice("The numbers overflowed, which usually means that the steps were too large.", _rate(record, 0.1))
    at_first, cut_off = _trend(record, "completions/clipped_ratio")
    if cut_off <= 0.5:
        return None
    if at_first < cut_off - 0.3:
        cause = f"The share of completions that are cut off rose from {at_first:.0%} to {cut_off:.0%}"
        return Advice(f"{cause}, so the model is forgetting to stop.", _rate(record, 0.3))
    limits = f"{run.max_completion_tokens} tokens"
    overrides = [f"trainer.max_completion_length={2 * run.max_completion_tokens}"]
    if run.model.thinking:
        overrides.append("model.thinking=false")
    if run.tools.use and run.tools.max_turn_tokens:
        limits += f", or at {run.tools.max_turn_tokens} in one reply"
        overrides.append(f"tools.max_turn_tokens={2 * run.tools.max_turn_tokens}")
    return Advice(f"{cut_off:.0%} of the completions were cut off at {limits}, before they ended.", overrides)


def _no_signal(record: Record) -> Advice | None:
    run = record.run
    at_first, correct = _trend(record, "full_match_rate")
    _, signal = _trend(record, "signal_rate")
    _, guided = _trend(record, "guided_rate")
    if at_first >= _NEARLY_ALWAYS and correct >= _NEARLY_ALWAYS:
        return Advice(f"The model got {at_first:.0%} right from the start. It needs harder rows to learn from.", [])
    if signal + guided >= _SIGNAL_IS_RARE or correct >= _NEARLY_ALWAYS:
        return None
    cause = f"Only {signal:.0%} of the groups had rewards that differ, and the others teach nothing."
    larger_groups = f"trainer.num_generations={2 * run.group_size}"
    # Where the rows have no gold answers, `check` says so.
    supervised = ["method=sft_grpo"] if run.method == Method() else []
    if correct > _HARDLY_EVER:
        hotter = f"trainer.temperature={run.trainer.get('temperature', 1.0) + 0.2:.2g}"
        alike = "The completions of a prompt are too much alike, and the rows that it always fails need gold answers."
        return Advice(f"{cause} {alike}", [*supervised, hotter, larger_groups])
    graded = ["reward=tool_call_graded"] if run.origin.choices.get("reward") == "tool_call" else []
    return Advice(
        f"{cause} The model is almost never right, so it needs a start from gold answers, partial credit, easier rows "
        "or more tries, or you need a larger model. With eval.samples, pass@k shows whether it ever finds the answer.",
        [*supervised, *graded, larger_groups, "eval.samples=8"],
    )


def _little_effect(record: Record) -> Advice:
    run = record.run
    gain = record.gain
    rows = record.state["data"]["rows"]
    steps = len(record.steps["grpo"])
    first, last = _trend(record, "full_match_rate")
    change = f"from {first:.0%} to {last:.0%}"
    if not run.trainer.get("learning_rate", 1):
        return Advice("The learning rate is 0, so the weights did not change.", _rate(record, 1))
    if first - last > _CLEAR_CHANGE and (not gain or gain["value"] < 0):
        cause = f"The share of correct completions fell {change}, so the steps are probably too large."
        return Advice(cause, _rate(record, 0.3))
    if gain and gain["value"] > 0.05:
        cause = f"The gain may be real, but {rows['test']} test rows are too few to confirm it."
        return Advice(cause, [f"eval.size={min(4 * rows['test'], sum(rows.values()) // 2)}"])
    prompts = steps * run.batch.prompts
    if gain and (last - first > _CLEAR_CHANGE or direction(gain) == "worse"):
        cause = "The model may only have become surer of what it knew, or the held-out rows differ from the others."
        if last - first > _CLEAR_CHANGE and prompts >= _PASSES_TO_MEMORISE * rows["train"]:
            cause = (
                f"The model may be learning its {rows['train']} training rows by heart, or the held-out rows differ "
                "from them."
            )
        return Advice(
            f"Correct completions went {change} on the training rows, but the held-out rows did not gain. {cause} Add "
            "rows, or keep the best step.",
            ["eval.keep_best=true", f"eval.every_steps={_every(record)}"],
        )
    term = _rising_term(record)
    if term:
        cause = f"The term {term} rose while correct completions went only {change}, so the model learned that term."
        weight = f"reward.terms.{term}.weight={run.reward.terms[term].weight / 2:g}"
        return Advice(f"{cause} It may need longer to learn the rest.", [f"trainer.max_steps={3 * steps}", weight])
    cause = f"The groups had signal, but correct completions went only {change} in {prompts} prompts."
    longer = [f"trainer.max_steps={3 * steps}"] if prompts < _FEW_PROMPTS else []
    if last < _HARDLY_EVER and run.method == Method():
        return Advice(
            f"{cause} A model that is almost never right learns faster from gold answers.", ["method=sft_grpo"]
        )
    if gain and gain["broken"] >= _MANY_BROKEN * rows["test"]:
        return Advice(
            f"{cause} Training fixed {gain['fixed']} test rows and broke {gain['broken']}, so its steps are large "
            "enough, but each undoes some of the others' work. More prompts in a step make it steadier.",
            [f"batch.prompts_per_step={min(2 * run.batch.prompts, rows['train'])}", *longer],
        )
    return Advice(f"{cause} The run is too short, or its steps are too small.", [*longer, *_rate(record, 3)])


def _overflowed(record: Record) -> bool:
    return (record.state["reason"] or "").startswith("non-finite")


def _trend(record: Record, metric: str) -> tuple[float, float]:
    """One of GRPO's metrics at first and at last. One that was not logged counts as 0."""
    return _first_and_last_third([value for _, value in record.series("grpo", metric)] or [0])


def _first_and_last_third(values: list[float]) -> tuple[float, float]:
    third = max(len(values) // 3, 1)
    return fmean(values[:third]), fmean(values[-third:])


def _rising_term(record: Record) -> str | None:
    trends = {name: _trend(record, f"rewards/{name}/mean") for name in record.run.reward.terms}
    rises = {name: last - first for name, (first, last) in trends.items() if last - first > 2 * _CLEAR_CHANGE}
    return max(rises, key=rises.__getitem__) if rises and len(trends) > 1 else None


def _rate(record: Record, factor: float) -> list[str]:
    """A rate that is raised reaches at least the strategy's default."""
    rate = record.run.trainer.get("learning_rate", 1e-6) * factor
    if factor >= 1:
        rate = max(rate, 2e-5 if record.run.strategy.lora else 1e-6)
    return [f"trainer.learning_rate={rate:.1e}"]


def _every(record: Record) -> int:
    iterations = record.run.trainer.get("num_iterations", 1)
    return max(len(record.steps["grpo"]) // 5 // iterations, 1) * iterations
