"""Rows from the tools alone: the teacher writes calls, then requests for them, and then solves each request."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.evaluation.kept_replies import digest_of
from grpo_recipes.synthesis.budget import Usage, tokens_in
from grpo_recipes.synthesis.calls import as_json, listing, required_of
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.episodes import Solution, are_same_calls, describe, play
from grpo_recipes.synthesis.near_copies import Requests
from grpo_recipes.synthesis.progress import Attempt
from grpo_recipes.synthesis.rows import conversation_row, request_in
from grpo_recipes.synthesis.schedule import Schedule, Slot
from grpo_recipes.synthesis.solver import ANSWER, ASK, DECLINE, Solver
from grpo_recipes.synthesis.tasks import Plan, Step, TaskWriter
from grpo_recipes.synthesis.teacher import Asker, Teacher
from grpo_recipes.synthesis.wording import RequestWriter
from grpo_recipes.synthesis.world import World, run_call, with_request

# Of all rows. The tools have equal shares of the rest.
_SHARES = {DECLINE: 0.1, ASK: 0.1}
# How often a tool's tasks have no lookup before its call, one and two.
_DEPTH_WEIGHTS = (3, 5, 2)
_WRITING_TEMPERATURE = 0.9


@dataclass(frozen=True)
class _Kind:
    """`ending` is how the solver must end. A request to decline has no `tool`."""

    ending: str
    tool: str = ""
    depth: int = 0


@dataclass(frozen=True)
class _Task:
    kind: _Kind
    start: Example
    steps: Sequence[Step] = ()
    writes: Sequence[FunctionCall] = ()


class FromTools:
    def __init__(
        self, world: World, starts: list[Example], examples: Sequence[str], variants: int, earlier: Sequence[Attempt]
    ) -> None:
        self._world, self._starts, self._examples = world, starts, examples
        self.rows_per_attempt = variants
        self._tools = list({tool["name"]: tool for start in starts for tool in start.tools}.values())
        self._kinds = dict(self._slots())
        self._by_name = {slot.name: kind for slot, kind in self._kinds.items()}
        schedule = Schedule(list(self._kinds), earlier, variants)
        self.begin, self.end = schedule.begin, schedule.end
        self.groups = list(dict.fromkeys(slot.group for slot in self._kinds))
        # The real requests count as taken, so that they can still serve as a test.
        self._requests = Requests([*examples, *(request_in(row) for attempt in earlier for row in attempt.rows)])
        # The tools whose writes the state is known to show.
        self._shown_writes: set[str] = set()

    def _slots(self) -> Iterator[tuple[Slot, _Kind]]:
        share = (1 - sum(_SHARES.values())) / len(self._tools)
        for tool in self._tools:
            name = tool["name"]
            has_lookups = bool(self._lookups(self._starts_with(name)[0], name))
            # Each lookup gives one argument, and each call and the answer take a turn.
            deepest = min(len(required_of(tool)), self._world.run.tools.max_turns - 2) if has_lookups else 0
            for depth, weight in enumerate(_DEPTH_WEIGHTS[: deepest + 1]):
                yield Slot(f"{name}-{depth + 1}", name, share, weight), _Kind(ANSWER, name, depth)
        yield Slot("no tool", "(no tool fits)", _SHARES[DECLINE], has_calls=False), _Kind(DECLINE)
        for tool in filter(required_of, self._tools):
            slot = Slot(f"{tool['name']}-ask", "(a value is missing)", _SHARES[ASK], has_calls=False)
            yield slot, _Kind(ASK, tool["name"])

    def group_of(self, attempt: Attempt) -> str:
        return next((slot.group for slot in self._kinds if slot.name == attempt.slot), attempt.slot)

    def usage_for(self, rows: int) -> Usage:
        """If every check passes. A task takes about two requests, and each wording one and then its episode."""
        requests = 2 / self.rows_per_attempt + 1 + (2.5 if self._world.is_live else 1.5)
        prompt = tokens_in(listing(self._starts[0].tools)) + 200
        return Usage(1, prompt, 30) * (requests * rows)

    def attempt(self, teacher: Teacher, attempt: Attempt) -> None:
        kind = self._by_name[attempt.slot]
        label = f"{attempt.slot}-{attempt.number}".replace(" ", "-")
        chance = random.Random(f"{self._world.run.seed}:{label}")
        # An environment that draws its state by chance is seeded with the row's id, so the first row gets the same.
        start = replace(chance.choice(self._starts_with(kind.tool)), id=f"{label}-1")
        with attempt.counting():
            task = self._task(kind, start, Asker(teacher, label, _WRITING_TEMPERATURE), chance)
            # All the wordings come before the episodes, since a server keeps only its last prompts.
            requests = {}
            for variant in range(1, self.rows_per_attempt + 1):
                row_id = f"{label}-{variant}"
                writer = RequestWriter(Asker(teacher, row_id, _WRITING_TEMPERATURE), start, self._examples, chance)
                with attempt.counting():
                    requests[row_id] = self._request(task, writer)
            for row_id, request in requests.items():
                with attempt.counting():
                    attempt.rows.append(self._row(teacher, task, row_id, request))

    def _starts_with(self, tool: str) -> list[Example]:
        return [start for start in self._starts if not tool or _tool_of(start, tool)]

    def _lookups(self, start: Example, goal: str) -> list[ToolSchema]:
        """The read-only tools or, where none is marked so, all that are not known to write."""
        writes = {tool["name"]: self._world.writes(start, tool["name"]) for tool in start.tools}
        wanted = False if False in writes.values() else None
        return [tool for tool in start.tools if writes[tool["name"]] is wanted and tool["name"] != goal]

    def _task(self, kind: _Kind, start: Example, asker: Asker, chance: random.Random) -> _Task:
        goal = _tool_of(start, kind.tool)
        if not goal:
            return _Task(kind, start)
        world = self._world
        plan = Plan(goal, kind.depth, self._lookups(start, kind.tool))
        if not world.is_live:
            return _Task(kind, start, TaskWriter(asker, start, None, chance).write(plan, None))
        with world.session(start) as session:
            writer = TaskWriter(asker, start, world.data_of(start, session), chance)
            steps = writer.write(plan, partial(run_call, session))
        if session.calls[-1].changed_state:
            if not self._shown_writes:
                world.check_replay(start, [step.call for step in steps])
            self._shown_writes.add(kind.tool)
        elif kind.tool in self._shown_writes:
            raise Removed(Check.EFFECT, f"{as_json(steps[-1].call)} left the state as it was")
        uses = zip(steps, session.calls, strict=True)
        return _Task(kind, start, steps, [step.call for step, use in uses if world.is_write(start, use)])

    def _request(self, task: _Task, writer: RequestWriter) -> str:
        goal = _tool_of(task.start, task.kind.tool)
        if not goal:
            return writer.fitting_no_tool()
        if task.kind.ending == ASK:
            return writer.lacking_a_value(task.steps[-1].call, goal)
        return writer.for_calls(task.steps, goal)

    def _row(self, teacher: Teacher, task: _Task, row_id: str, request: str) -> dict[str, Any]:
        self._requests.check(request)
        example = replace(with_request(task.start, request), id=row_id)
        solver = Solver(Asker(teacher, row_id, temperature=0), copies_values=True, must_act=task.kind.ending == ANSWER)
        solution = play(self._world, solver, example, task.steps)
        if not self._is_solved(task, solution):
            raise Removed(Check.SOLVED, f"{request} -> {describe(solution)}")
        self._requests.add(request)
        # Tasks that end in the same call are one task, also where their lookups or states differ.
        same_for_variants = task.steps[-1].call if task.steps else row_id.rpartition("-")[0]
        return conversation_row(example, solution, teacher.model, digest_of(same_for_variants)[:12])

    def _is_solved(self, task: _Task, solution: Solution) -> bool:
        if task.kind.ending != ANSWER:
            return solution.ending == task.kind.ending and not solution.writes
        same = partial(are_same_calls, tools=task.start.tools, free_text=self._world.run.reward.free_text)
        reaches_goal = any(same([call], [task.steps[-1].call]) for call in solution.calls)
        return reaches_goal and same(solution.writes, task.writes) and solution.ending in (ANSWER, "")


def _tool_of(start: Example, name: str) -> ToolSchema | None:
    return next((tool for tool in start.tools if tool["name"] == name), None)
