"""Lets the solver play a request, on the live tools or on the results that were made up for a task."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from grpo_recipes.chat.calls import as_calls
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.forms import calls_in
from grpo_recipes.chat.prompts import with_observation
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message, ToolSchema
from grpo_recipes.rewards.conversation.state import Changes, changes_between
from grpo_recipes.rewards.tool_call.expected import is_same_call
from grpo_recipes.synthesis.calls import as_json
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.solver import Solver
from grpo_recipes.synthesis.tasks import Step
from grpo_recipes.synthesis.world import World, as_logged
from grpo_recipes.tools.dialogue import Dialogue


@dataclass(frozen=True)
class Solution:
    """`completion` is what a reward is given. `ending` is the kind of the last words, if it ends in words."""

    messages: list[Message]
    completion: str
    ending: str
    writes: list[FunctionCall] = field(default_factory=list)

    @property
    def calls(self) -> list[FunctionCall]:
        return [call for message in self.messages for call in calls_in(message)]

    @property
    def changes(self) -> Changes | None:
        """None where there is no state."""
        episode = self.completion
        if not isinstance(episode, Episode) or episode.state is None:
            return None
        return changes_between(episode.initial_state, episode.state)


def play(world: World, solver: Solver, example: Example, steps: Sequence[Step] = ()) -> Solution:
    if world.is_live:
        return _play_live(world, solver, example)
    return _play_recorded(world, solver, example, steps)


def _play_live(world: World, solver: Solver, example: Example) -> Solution:
    messages: list[Message] = []
    with world.session(example) as session:
        dialogue = Dialogue(session, world.run)
        prompt = with_observation(example, session.observation).messages
        while not dialogue.ending:
            move = solver.move([*prompt, *messages], session.tools)
            calls = as_calls(list(move.calls))
            text = write_calls(move.calls, "hermes") if calls else move.words
            following = dialogue.respond(text, calls, is_malformed=False, was_cut=False)
            dialogue.add(following)
            messages += [move.message, *following]
            if calls and following and session.calls[-1].failed:
                raise Removed(Check.RUNS, f"{calls[-1].name}: {following[-1]['content']}")
        episode = dialogue.episode()
    if episode.ending != "answered":
        raise Removed(Check.SOLVED, "it was still calling tools at tools.max_turns")
    writes = [use for use in episode.calls if world.is_write(example, use)]
    return Solution(messages, episode, move.kind, [{"name": str(u.name), "arguments": u.arguments} for u in writes])


def _play_recorded(world: World, solver: Solver, example: Example, steps: Sequence[Step]) -> Solution:
    """It ends with the first reply that is not one of the task's lookups."""
    messages: list[Message] = []
    unmade = list(steps[:-1])
    while True:
        move = solver.move([*example.messages, *messages], example.tools)
        messages.append(move.message)
        step = next((step for step in unmade if are_same_calls(move.calls, [step.call], example.tools)), None)
        if not step:
            break
        unmade.remove(step)
        messages.append({"role": "tool", "content": step.result, "name": step.call["name"]})
    text = write_calls(move.calls, "hermes") if move.calls else move.words
    return Solution(messages, text, move.kind)


def are_same_calls(
    made: Sequence[FunctionCall],
    wanted: Sequence[FunctionCall],
    tools: Sequence[ToolSchema],
    free_text: Sequence[str] = (),
) -> bool:
    """In the same order."""
    if len(made) != len(wanted):
        return False
    pairs = zip(made, map(as_logged, wanted), strict=True)
    return all(is_same_call(call["name"], call["arguments"], other, tools, free_text) for call, other in pairs)


def describe(solution: Solution) -> str:
    return as_json([calls_in(m) or m["content"] for m in solution.messages if m["role"] == "assistant"])
