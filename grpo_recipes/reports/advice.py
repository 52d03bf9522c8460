"""Reads the likely cause from the metrics of a run that did not learn, and says which settings to try."""

from dataclasses import dataclass
from statistics import fmean

from grpo_recipes.config.schema import Method
from grpo_recipes.evaluation.harm import direction, harmful_stages
from grpo_recipes.reports.record import Record

_SIGNAL_IS_RARE, _NEARLY_ALWAYS, _HARDLY_EVER, _CLEAR_CHANGE = 0.25, 0.9, 0.05, 0.1
_FEW_PROMPTS, _LOW_LOSS = 500, 0.05
_STEPS_OR_REWARD = "GRPO's steps are too large, or the reward favours wrong answers, which the verb `score` shows."


@dataclass(frozen=True)
class Advice:
    cause: str
    overrides: list[str]


def advise(record: Record) -> Advice | None:
    state, gain = record.state, record.evaluation and record.evaluation["gain"]
    guarded = state["status"] == "stopped" and not (state["reason"] or "").startswith("interrupted")
    if state["task"] != "train" or not (guarded or state["status"] == "finished"):
        return None
    harm = _harm(record)
    if harm:
        return harm
    if record.sft_metrics and not record.metrics:
        return _supervised(record) if guarded or (gain and direction(gain) != "better") else None
    if not (guarded or record.metrics):
        return None
    if not record.series("full_match_rate"):
        return _without_verdicts(record) if guarded or (gain and direction(gain) != "better") else None
    first, last = _trend(record, "full_match_rate")
    if not guarded and (direction(gain) == "better" if gain else last - first > _CLEAR_CHANGE):
        return None
    return _broken_steps(record) or _flawed_reward(record) or _no_signal(record) or _little_effect(record)


def _harm(record: Record) -> Advice | None:
    """For a run of several stages, whose gain overall may hide that GRPO did harm."""
    harmful = harmful_stages(record.evaluation) if record.evaluation else []
    if not (record.metrics and any(stage["name"] == "grpo" for _, stage in harmful)):
        return None
    return _flawed_reward(record) or _broken_steps(record) or Advice(_STEPS_OR_REWARD, _rate(record, 0.3))


def _flawed_reward(record: Record) -> Advice | None:
    (reward_at_first, reward), (at_first, correct) = _trend(record, "reward"), _trend(record, "full_match_rate")
    if reward <= reward_at_first or at_first - correct <= _CLEAR_CHANGE:
        return None
    return Advice(
        f"The reward rose from {reward_at_first:.3g} to {reward:.3g} while correct completions fell from "
        f"{at_first:.0%} to {correct:.0%}, so it probably favours wrong answers. Try some of them with the verb "
        "`score`. If the reward is sound, the steps are too large.",
        _rate(record, 0.3),
    )


def _supervised(record: Record) -> Advice:
    rate, steps = record.run.sft.get("learning_rate", 2e-5), record.sft_metrics
    if (record.state["reason"] or "").startswith("non-finite"):
        return Advice("The numbers overflowed in the supervised stage.", [f"sft.learning_rate={rate / 10:.1e}"])
    third = max(len(steps) // 3, 1)
    first, last = (fmean(step["loss"] or 0 for step in part) for part in (steps[:third], steps[-third:]))
    cause = f"The loss on the gold answers went from {first:.2g} to {last:.2g}"
    if last < _LOW_LOSS:
        hint = "so the model has learned them. It needs more varied rows, or GRPO to correct its own mistakes."
        return Advice(f"{cause}, {hint}", ["method=sft_grpo"])
    return Advice(f"{cause}, so they are not learned yet.", [f"sft.max_steps={3 * len(steps)}"])


def _without_verdicts(record: Record) -> Advice | None:
    """Where nothing says what is correct, only the reward's course can tell."""
    if (advice := _broken_steps(record)) or not record.metrics:
        return advice
    (first, last), (_, signal) = _trend(record, "reward"), _trend(record, "signal_rate")
    if signal < _SIGNAL_IS_RARE:
        cause = f"Only {signal:.0%} of the groups had rewards that differ. The reward needs finer steps, or more tries."
        return Advice(cause, [f"trainer.num_generations={2 * record.run.group_size}"])
    cause = f"The reward went from {first:.3g} to {last:.3g} in training. The run may be too short to show a gain."
    return Advice(cause, [f"trainer.max_steps={3 * len(record.metrics)}"])


def _broken_steps(record: Record) -> Advice | None:
    run = record.run
    if (record.state["reason"] or "").startswith("non-finite"):
        return Advice("The numbers overflowed, which usually means that the steps were too large.", _rate(record, 0.1))
    at_first, cut_off = _trend(record, "completions/clipped_ratio")
    if cut_off <= 0.5:
        return None
    if at_first < cut_off - 0.3:
        cause = f"The share of completions that are cut off rose from {at_first:.0%} to {cut_off:.0%}"
        return Advice(f"{cause}, so the model is forgetting to stop.", _rate(record, 0.3))
    per_turn = run.tools.max_turn_tokens if run.tools.use else None
    limits = f"{run.max_completion_tokens} tokens" + (f", or at {per_turn} in one reply" if per_turn else "")
    cause = f"{cut_off:.0%} of the completions were cut off at {limits}, before they ended."
    more = ["model.thinking=false"] if run.model.thinking else []
    more += [f"tools.max_turn_tokens={2 * per_turn}"] if per_turn else []
    return Advice(cause, [f"trainer.max_completion_length={2 * run.max_completion_tokens}", *more])


def _no_signal(record: Record) -> Advice | None:
    run, (at_first, correct), (_, signal) = record.run, _trend(record, "full_match_rate"), _trend(record, "signal_rate")
    if not record.metrics:
        return None
    if at_first >= _NEARLY_ALWAYS and correct >= _NEARLY_ALWAYS:
        return Advice(f"The model got {at_first:.0%} right from the start. It needs harder rows to learn from.", [])
    if signal + _trend(record, "guided_rate")[1] >= _SIGNAL_IS_RARE or correct >= _NEARLY_ALWAYS:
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


def _little_effect(record: Record) -> Advice | None:
    if not record.metrics:
        return None
    run, evaluation, steps = record.run, record.evaluation, len(record.metrics)
    (first, last), gain = _trend(record, "full_match_rate"), evaluation and evaluation["gain"]
    change, prompts = f"from {first:.0%} to {last:.0%}", steps * run.batch.prompts
    learned, rows = last - first > _CLEAR_CHANGE, record.state["data"]["rows"]
    if not run.trainer.get("learning_rate", 1):
        return Advice("The learning rate is 0, so the weights did not change.", _rate(record, 1))
    if first - last > _CLEAR_CHANGE and (not gain or gain["value"] < 0):
        cause = f"The share of correct completions fell {change}, so the steps are probably too large."
        return Advice(cause, _rate(record, 0.3))
    if gain and gain["value"] > 0.05:
        cause = f"The gain may be real, but {rows['test']} test rows are too few to confirm it."
        return Advice(cause, [f"eval.size={min(4 * rows['test'], sum(rows.values()) // 2)}"])
    if gain and (learned or direction(gain) == "worse"):
        return Advice(
            f"Correct completions went {change} on the training rows, but the held-out rows did not gain. The model "
            f"may be learning its {rows['train']} training rows by heart, or the held-out rows differ from them. Add "
            "rows, or keep the best step.",
            ["eval.keep_best=true", f"eval.every_steps={_every(record)}"],
        )
    if term := _rising_term(record):
        cause = f"The term {term} rose while correct completions went only {change}, so the model learned that term."
        weight = f"reward.terms.{term}.weight={run.reward.terms[term].weight / 2:g}"
        return Advice(f"{cause} It may need longer to learn the rest.", [f"trainer.max_steps={3 * steps}", weight])
    cause = f"The groups had signal, but correct completions went only {change} in {prompts} prompts."
    longer = [f"trainer.max_steps={3 * steps}"] if prompts < _FEW_PROMPTS else []
    if last < _HARDLY_EVER and run.method == Method():
        return Advice(
            f"{cause} A model that is almost never right learns faster from gold answers.", ["method=sft_grpo"]
        )
    return Advice(f"{cause} The run is too short, or its steps are too small.", [*longer, *_rate(record, 3)])


def _trend(record: Record, metric: str) -> tuple[float, float]:
    """The means of the first and the last third of the steps."""
    values = [value for _, value in record.series(metric)] or [0]
    third = max(len(values) // 3, 1)
    return fmean(values[:third]), fmean(values[-third:])


def _rising_term(record: Record) -> str | None:
    trends = {name: _trend(record, f"rewards/{name}/mean") for name in record.run.reward.terms}
    rises = {name: last - first for name, (first, last) in trends.items() if last - first > 2 * _CLEAR_CHANGE}
    return max(rises, key=rises.__getitem__) if rises and len(trends) > 1 else None


def _rate(record: Record, factor: float) -> list[str]:
    """A rate that is raised reaches at least the strategy's default."""
    rate, usual = record.run.trainer.get("learning_rate", 1e-6) * factor, 2e-5 if record.run.strategy.lora else 1e-6
    return [f"trainer.learning_rate={max(rate, usual) if factor >= 1 else rate:.1e}"]


def _every(record: Record) -> int:
    iterations = record.run.trainer.get("num_iterations", 1)
    return max(len(record.metrics) // 5 // iterations, 1) * iterations
