"""What live tools need, and what the rows need of them."""

import re
from collections.abc import Iterator, Sequence

from grpo_recipes.backends.base import backend_of
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.launch.checks.answers import PLAYED_ROWS
from grpo_recipes.rewards import tool_call
from grpo_recipes.rewards.environment.bfcl_multi_turn import is_case
from grpo_recipes.rewards.shortcuts import untouched
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.reward_terms import OWN_REWARD
from grpo_recipes.run.run import Run, problems_of
from grpo_recipes.system.text import visible
from grpo_recipes.tools.dialogue import first_observation
from grpo_recipes.tools.toolbox import Toolbox

_READ_HERE = ("id", "prompt", "answer", "expected_state", "tools", "user_turns", "demonstration", "checked_only")
_NOT_WORDS = re.compile(r"-?\d+(\.\d+)?|true|false|\[.*\]|\{.*\}", re.IGNORECASE | re.DOTALL)


def check_tools(run: Run) -> Iterator[Finding]:
    providers = Toolbox(run.tools).providers
    for provider in providers:
        problems = problems_of(provider.try_out)
        if problems:
            yield from map(Finding, problems)
        else:
            yield from provider.findings(backend_of(run).runs_here)
    asks = any(term.target == OWN_REWARD for term in run.reward.terms.values())
    giver = next((provider for provider in providers if provider.has_reward), None)
    if asks and not giver:
        yield Finding("reward=environment needs a class with `get_reward`, or a server's `reward_tool`, in tools.use.")
    if giver and not asks:
        yield warning(f"{giver.where} gives a reward that no term uses. Add `environment` to reward=[…].")
    if run.reward_needs.conversations and not run.tools.final_reply:
        yield Finding("tools.final_reply=false would end a logged conversation's turn at its first lookup. Remove it.")
    if run.runs_code and run.sandbox.kind == "unconfined":
        yield warning("sandbox.kind=unconfined: the model's code can reach the files and the network of this user.")
    if run.tools.use and run.tools.final_reply and run.tools.max_turns < 2:
        yield Finding("tools.max_turns=1 leaves no turn after a call, so no tool would run. Set it to 2 or more.")


def check_episodes(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    """Each environment is reset with a row that has a prompt, and with one that has none."""
    if not run.tools.use:
        scripted = next((row for row in examples if row.user_turns), None)
        if any(is_case(row.answer) for row in examples):
            yield Finding("BFCL's multi-turn cases are episodes. Add tools=bfcl reward=bfcl.")
        elif scripted:
            yield Finding(f"The example {scripted.id} has `user_turns`, which only an episode can use. Add tools=NAME.")
        return
    toolbox = Toolbox(run.tools)
    one_of_each_kind = {(*toolbox.providers_for(row), not row.messages[-1]["content"]): row for row in examples}
    for row in one_of_each_kind.values():
        if not (first_observation(toolbox, run, row) or row.messages[-1]["content"]):
            yield Finding(f"The example {row.id} has no prompt, and its environment's `reset` returns none either.")
    expecting = [row for row in examples if isinstance(row.answer, dict) and "expected_state" in row.answer]
    if expecting and not any(provider.has_state for provider in toolbox.providers):
        yield Finding("The rows have an `expected_state`, but no tool has a state. A server needs a `state_tool`.")
    elif expecting:
        yield from _check_expected_types(run, expecting[:PLAYED_ROWS])
    names = _values_as_text(examples) if toolbox.reads_columns else []
    if names:
        yield warning(
            f"The environment gets the values of {visible(', '.join(names))} as text, as a CSV file has them, and the "
            'text "3" does not equal the number 3. Convert them in `reset`, or give the rows as JSON Lines.'
        )


def check_gold_calls(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    compares_calls = any(term.target.startswith(f"{tool_call.__name__}.") for term in run.reward.terms.values())
    if run.tools.use and compares_calls and any(row.answer and is_calls(row.answer) for row in examples):
        yield Finding(
            "With live tools the model's calls run, and this reward would compare only its last sentence with the gold "
            "call. Use reward=conversation to judge whole conversations, or tools=none to judge single calls. "
            "A run brings its own reward, so for a trained model write: eval model.id=RUN dataset=file tools=…"
        )


def _check_expected_types(run: Run, rows: Sequence[Example]) -> Iterator[Finding]:
    for row, outcome in zip(rows, untouched(run.build_scorer().without_models(), rows), strict=True):
        for name, expected, found in _differently_typed(row.answer["expected_state"], outcome.initial_state):
            yield warning(
                f"The example {row.id} expects {visible(f'{expected!r} for {name}, where the state has {found!r}')}. "
                "Text never equals a number or a truth value, so write it in `expected_state` as the state does."
            )
            return


def _differently_typed(expected: object, found: object, name: str = "") -> Iterator[tuple[str, object, object]]:
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in expected:
            if key in found:
                yield from _differently_typed(expected[key], found[key], f"{name}.{key}" if name else key)
    for text, other in ((expected, found), (found, expected)):
        if _is_value_as_text(text) and isinstance(other, int | float):
            yield name, expected, found


def _values_as_text(examples: Sequence[Example]) -> list[str]:
    names = [name for name in examples[0].columns if name.casefold() not in _READ_HERE] if examples else []
    return [name for name in names if all(_is_value_as_text(row.columns.get(name)) for row in examples)]


def _is_value_as_text(value: object) -> bool:
    return isinstance(value, str) and bool(_NOT_WORDS.fullmatch(value))
