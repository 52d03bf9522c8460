"""Rewards for what an episode did to its environment, whatever it said."""

from typing import Any

from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.environment import bfcl_multi_turn


def own_reward(completion: str, example: Example) -> float | None:
    """What the environment's `get_reward`, or the server's `reward_tool`, gave."""
    return completion.outcome.reward if isinstance(completion, Episode) else None


def final_state(completion: str, example: Example) -> Verdict | None:
    """The row's `expected_state` is the whole state, or what differs from the first one. All else must be as it was."""
    if not (isinstance(example.answer, dict) and "expected_state" in example.answer):
        return None
    if not isinstance(completion, Episode) or completion.state is None:
        return None
    expected = example.answer["expected_state"]
    before, after = completion.initial_state, completion.state
    if _without_nulls(after) in (_without_nulls(expected), _without_nulls(_patched(before, expected))):
        return Verdict(True)
    return Verdict(False, mistake="nothing_changed" if after == before else "wrong_state")


def bfcl(completion: str, example: Example) -> Verdict | None:
    if not (isinstance(completion, Episode) and bfcl_multi_turn.is_case(example.answer)):
        return None
    return bfcl_multi_turn.judge(completion, example.answer)


def _patched(state: Any, changes: Any) -> Any:
    if not (isinstance(state, dict) and isinstance(changes, dict)):
        return changes
    return state | {key: _patched(state.get(key), change) for key, change in changes.items()}


def _without_nulls(state: Any) -> Any:
    """As in a JSON merge patch, null stands for a key that is gone."""
    if isinstance(state, dict):
        return {key: _without_nulls(value) for key, value in state.items() if value is not None}
    return list(map(_without_nulls, state)) if isinstance(state, list) else state
