"""Whether live tools would bring personal data back into a run whose rows are pseudonymized."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from grpo_recipes.core.conversation import good_calls, is_conversation
from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding
from grpo_recipes.data.personal import describe_counts, identity, in_examples, personal_values
from grpo_recipes.launch.checks.answers import PLAYED_ROWS
from grpo_recipes.run.run import Run
from grpo_recipes.system.text import visible
from grpo_recipes.tools.session import ToolSession
from grpo_recipes.tools.toolbox import Toolbox


def check_live_personal_data(run: Run, examples: Sequence[Example]) -> Iterator[Finding]:
    """Nothing keeps a table of the originals, so what the tools give cannot be replaced to match the rows."""
    if not (run.dataset.pseudonymize and run.tools.use):
        return
    toolbox = Toolbox(run.tools)
    for example in examples[:PLAYED_ROWS]:
        own = {identity(*value) for value in in_examples([_as_read(example)])}
        given = personal_values(_what_the_tools_give(toolbox, example, run.tools.max_output_chars))
        others = [value for value in given if identity(*value) not in own]
        if others:
            yield Finding(
                f"dataset.pseudonymize replaces only what the rows hold, and in {visible(example.id)} the live tools "
                f"give {describe_counts(others)} of their own, which the run would store. Use tools=log, or tools "
                "that take their records from each row's columns.",
                topic="personal",
            )
            return


def _as_read(example: Example) -> Example:
    """Without what a replay on those tools has added."""
    if is_conversation(example.answer):
        return replace(example, answer=example.answer["logged_calls"])
    return example


def _what_the_tools_give(toolbox: Toolbox, example: Example, max_output_chars: int) -> list[object]:
    calls = good_calls(example.answer) if is_conversation(example.answer) else []
    with closing(ToolSession(toolbox, example, max_output_chars)) as session:
        session.start()
        state = session.read_state()
        return [state, session.observation, *(session.call(call["name"], call["arguments"]) for call in calls)]
