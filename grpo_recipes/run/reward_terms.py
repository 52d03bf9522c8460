"""Builds the reward terms that a config names, in whichever form each is written."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from grpo_recipes.clients.keys import variable_for
from grpo_recipes.config.schema import Reward, RewardTerm, Target
from grpo_recipes.config.targets import bind, bind_scoring, locate
from grpo_recipes.core.errors import InputError, first_line, suggestion
from grpo_recipes.core.example import Example
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.rewards import conversation, foreign, llm_judge, tool_call
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.rewards.term import BatchReward, Term
from grpo_recipes.system.retries import RetryPolicy

_OURS = "grpo_recipes.rewards."
# These only add to another term.
_ADDITIONS = (f"{_OURS}costs.", f"{llm_judge.__name__}.replies.")
# These judge what became of an environment, whatever the task. `own_reward` is the person's code, as in TRL.
_ENVIRONMENT = f"{_OURS}environment."
_CONVERSATION = f"{conversation.__name__}."
_FINAL_ANSWERS = (f"{_OURS}final_answer.", f"{_OURS}maths.")
OWN_REWARD = f"{_ENVIRONMENT}own_reward"


def build_scorer(reward: Reward, encode: foreign.Encoder) -> Scorer:
    terms = [_term(name, section, reward, encode) for name, section in reward.terms.items()]
    judge = _following_rules(reward.judge, "reward.judge", reward) if reward.judge else None
    return Scorer(
        terms, judge, reward.workers, RetryPolicy(reward.timeout_seconds, reward.retries, reward.retry_seconds)
    )


def check_term(section: Target, where: str) -> None:
    """Without building or calling anything."""
    target = locate(section.target, where)
    if _is_factory(target, section):
        bind(section, where)
    elif inspect.isclass(target) or foreign.form_of(target) == "ours":
        bind(section, where, call_arguments=2)
    else:
        bind(section, where, complete=False)


def needs_of(reward: Reward) -> RewardNeeds:
    if not reward.terms:
        # Nothing is judged, so a row needs no answer, and its prompt stays as it was written.
        return RewardNeeds(columns=True, own=True, foreign=True)
    sections = [*reward.terms.values(), *filter(None, [reward.judge])]
    others = [section for section in sections if not section.target.startswith(_ADDITIONS)]
    judges_state = [section for section in others if section.target.startswith(_ENVIRONMENT)]
    own = [section for section in others if section in judges_state or _is_own(section)]
    named = [name for section in own for name in _columns_of(section, required=False)]
    is_own = bool(own) and len(own) == len(others)
    is_foreign = is_own and any(map(_is_foreign, own))
    marked = reward.marked_answers and any(section.target.startswith(_FINAL_ANSWERS) for section in sections)
    return RewardNeeds(
        bool(own),
        tuple(named),
        is_own,
        is_foreign,
        environment=bool(judges_state),
        marked_answers=marked,
        conversations=any(section.target.startswith(_CONVERSATION) for section in sections),
    )


def measures_reward(reward: Reward, examples: Sequence[Example]) -> bool:
    """Whether the verdict is on the mean reward, because nothing says what is correct."""
    if reward.measure != "auto" or reward.judge:
        return reward.measure == "reward"
    terms = [term for term in reward.terms.values() if not term.target.startswith(_ADDITIONS)]
    if not all(map(_is_own, terms)):
        return False
    # A function in our own form is correct from 1 up. That rule means nothing for rows that only have columns.
    return all(map(_is_foreign, terms)) or all(row.answer is None and row.columns for row in examples)


def judge_keys(reward: Reward) -> list[str]:
    """The variable from which each LLM judge takes its key. It is empty for a judge that gets none."""
    judges = (term for term in reward.terms.values() if term.target.startswith(llm_judge.__name__))
    return [variable_for(str(term.options.get("endpoint")), term.options.get("key_variable")) or "" for term in judges]


def missing_columns(reward: Reward, examples: Sequence[Example]) -> Iterator[str]:
    for name, section in reward.terms.items():
        for column in _columns_of(section, required=True):
            is_answer = column in foreign.ANSWER_NAMES
            if not any(foreign.find_column(row, column) or (is_answer and row.answer is not None) for row in examples):
                known = {key for row in examples[:100] for key in row.columns}
                yield (
                    f"reward.terms.{name} needs `{column}`, and no row has such a column. {suggestion(column, known)} "
                    f"If it is a setting, add reward.terms.{name}.{column}=VALUE."
                )


def _term(name: str, section: RewardTerm, reward: Reward, encode: foreign.Encoder) -> Term:
    where = f"reward.terms.{name}"
    target = locate(section.target, where)
    options: dict[str, Any] = {}
    if _is_factory(target, section):
        function = _made_by(bind(section, where), where)
    elif inspect.isclass(target) or foreign.form_of(target) == "ours":
        function = _following_rules(section, where, reward)
    else:
        function = bind(section, where, complete=False)
        options = section.options
    if isinstance(function, BatchReward):
        return Term(name, function, section.weight, section.slow)
    slow = section.slow or foreign.is_async(function)
    form = foreign.form_of(function)
    if form == "trl":
        return Term(name, foreign.TrlReward(function, options, reward.completions_as, encode), section.weight, slow)
    if form == "verl":
        function = foreign.verl_reward(function)
    return Term(name, function, section.weight, slow, ours=section.target.startswith(_OURS))


def _following_rules(section: Target, where: str, reward: Reward) -> Callable[..., Any]:
    """Our rewards follow the run's rules, wherever they are named, unless their section has its own."""
    function = bind_scoring(section, where)
    if not section.target.startswith((f"{tool_call.__name__}.", _CONVERSATION, f"{_OURS}final_answer.")):
        return function
    credit_wrong_calls = reward.credit_wrong_calls
    if credit_wrong_calls is None:
        credit_wrong_calls = not reward.strict
    rules = {
        "syntax": reward.call_syntax,
        "strict": reward.strict,
        "marked": reward.marked_answers,
        "free_text": reward.free_text,
        "credit_wrong_calls": credit_wrong_calls,
    }
    open_rules = (rules.keys() & inspect.signature(function).parameters.keys()) - section.options.keys()
    return functools.partial(function, **{name: rules[name] for name in open_rules})


def _is_factory(target: Callable[..., Any], section: Target) -> bool:
    """As TRL's get_…_reward: a function that takes only settings, and returns the reward."""
    signature = inspect.signature(target)
    if inspect.isclass(target) or foreign.form_of(target) != "ours":
        return False
    first = next(iter(signature.parameters.values()), None)
    if first is None or first.name in section.options or "Callable" in str(signature.return_annotation):
        return True
    return first.default is not first.empty and first.name != "completion"


def _made_by(factory: Callable[[], Any], where: str) -> Callable[..., Any]:
    try:
        function = factory()
    except Exception as error:  # It is the user's code.
        raise InputError(f"{where} raised {type(error).__name__} ({first_line(error)}). Check its settings.") from error
    if not callable(function):
        raise InputError(f"{where} must take (completion, example) first, or return a function that scores.")
    return function


def _is_own(section: Target) -> bool:
    return not section.target.startswith(_OURS) or section.target == OWN_REWARD or _is_model(section)


def _is_model(section: Target) -> bool:
    target = locate(section.target, "reward")
    return inspect.isclass(target) and issubclass(target, BatchReward)


def _scoring_function(section: Target) -> Callable[..., Any]:
    target = locate(section.target, "reward")
    return target.__call__ if inspect.isclass(target) else target


def _is_foreign(section: Target) -> bool:
    function = _scoring_function(section)
    is_other_form = foreign.form_of(function) != "ours" or _is_factory(function, section)
    return is_other_form or section.target == OWN_REWARD or _is_model(section)


def _columns_of(section: Target, required: bool) -> list[str]:
    if _is_model(section):
        return list(section.options.get("columns") or ())
    function = _scoring_function(section)
    names = foreign.columns_named(function, required) if foreign.form_of(function) == "trl" else []
    return [name for name in names if name not in section.options]
