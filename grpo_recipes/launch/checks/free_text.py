"""Checks the names in `reward.free_text`, and finds further arguments that seem to be worded freely."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from grpo_recipes.core.conversation import is_conversation, logged_writes
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.core.messages import JsonObject
from grpo_recipes.rewards.tool_call.expected import expected_calls, schema_for
from grpo_recipes.rewards.tool_call.free_text import unknown_arguments
from grpo_recipes.run.run import Run
from grpo_recipes.system.text import letters, visible

_LEAST_WORDS = 3
_MEASURED_ROWS = 5000
_NAMED = 8


def check_free_text(run: Run, examples: Sequence[Example], checked_before: Sequence[str]) -> Iterator[Finding]:
    """The names of a stored run were checked against its training rows, which an evaluation does not read."""
    new = [name for name in run.reward.free_text if name not in checked_before]
    return map(Finding, unknown_arguments(new, examples))


def suggest_free_text(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    uses: dict[str, list[bool]] = defaultdict(list)
    for example in examples[:_MEASURED_ROWS]:
        for tool, arguments in _compared_calls(example):
            fields = schema_for(tool, arguments, example.tools).fields(arguments)
            for key, value in arguments.items():
                if isinstance(value, str) and value.strip() and not fields[key].options:
                    uses[f"{tool}.{key}"].append(_is_own_wording(value, example))
    names = [name for name, own in uses.items() if 2 * sum(own) > len(own) and name not in run.reward.free_text]
    names.sort(key=lambda name: -sum(uses[name]))
    # A few rows among many cannot move the accuracy.
    if names and 100 * sum(sum(uses[name]) for name in names[:_NAMED]) >= min(len(examples), _MEASURED_ROWS):
        listed = ",".join([*run.reward.free_text, *names[:_NAMED]])
        yield warning(
            visible(
                f"The gold values of {', '.join(names[:_NAMED])} are mostly sentences that no message holds, and a "
                f"call with other words is judged wrong. If any wording will do, add 'reward.free_text=[{listed}]'."
            )
        )


def _compared_calls(example: Example) -> list[tuple[str, JsonObject]]:
    if is_conversation(example.answer):
        return [(call["name"], call["arguments"]) for call in logged_writes(example.answer)]
    return [(expected.call.name, expected.call.arguments) for expected in expected_calls(example) or ()]


def _is_own_wording(value: str, example: Example) -> bool:
    if len(value.split()) < _LEAST_WORDS:
        return False
    results = [message for message in example.demonstration if message["role"] == "tool"]
    # A result that comes after the call often repeats its words, so only an earlier one can be their source.
    for place, message in enumerate(example.demonstration):
        if any(value in call["function"]["arguments"].values() for call in message.get("tool_calls", ())):
            results = [earlier for earlier in example.demonstration[:place] if earlier["role"] == "tool"]
            break
    shown = [message["content"] for message in (*example.messages, *results)]
    shown += [turn["content"] for turn in example.user_turns]
    return letters(value) not in letters(" ".join(shown))
