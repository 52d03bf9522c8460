"""Rows from the person's own prompts: the teacher plays each, and the run's reward decides which episodes stay."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example, example_json
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.loading import load_dataset
from grpo_recipes.evaluation.kept_replies import digest_of
from grpo_recipes.rewards import tool_call
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.reward_terms import measures_reward
from grpo_recipes.synthesis.budget import Usage, tokens_in
from grpo_recipes.synthesis.calls import as_json
from grpo_recipes.synthesis.checks import Check, Removed
from grpo_recipes.synthesis.episodes import Solution, are_same_calls, describe, play
from grpo_recipes.synthesis.progress import Attempt, Progress
from grpo_recipes.synthesis.rows import conversation_row, demonstration_row
from grpo_recipes.synthesis.solver import Solver
from grpo_recipes.synthesis.teacher import Asker, Teacher
from grpo_recipes.synthesis.world import World, as_conversation

_GROUP = "your prompts"
# These compare with gold calls, which the prompts do not have.
_NEED_GOLD = (tool_call.__name__, "grpo_recipes.rewards.conversation")


class FromPrompts:
    """With no reward that could judge, the teacher plays each prompt twice, and must agree with itself."""

    rows_per_attempt = 1

    def __init__(self, world: World, min_reward: float, progress: Progress) -> None:
        run = with_settings(world.run, {"reward.call_syntax": "hermes"})
        self._world, self._min_reward = world, min_reward
        self.groups = [_GROUP]
        self.has_judge = not all(term.target.startswith(_NEED_GOLD) for term in run.reward.terms.values())
        needs = run.reward_needs if self.has_judge else RewardNeeds(episodes=world.is_live)
        collection = load_dataset(run.dataset, replace(needs, columns=True))
        self.notes = [f"{n} prompts are left out: {reason}." for reason, n in collection.dropped_by_reason().items()]
        self.notes += collection.warnings
        examples = [world.toolbox.equip(row) if world.is_live else row for row in collection.examples]
        if not self.has_judge:
            _check_plain_prompts(examples)
            examples = list(map(as_conversation, examples))
        self._scorer = run.build_scorer()
        self._grades = measures_reward(run.reward, examples)
        self._examples = {digest_of(example_json(example)): example for example in examples}
        # A prompt that has since been changed or taken out loses its row.
        progress.attempts = [attempt for attempt in progress.attempts if attempt.slot in self._examples]
        self._tries = Counter(attempt.slot for attempt in progress.attempts)
        # Where nothing passed, the person will have mended the teacher or the judge, so all are played again.
        done = self._tries if any(attempt.rows for attempt in progress.attempts) else ()
        self._waiting = [slot for slot in reversed(self._examples) if slot not in done]

    def __len__(self) -> int:
        return len(self._examples)

    def begin(self) -> Attempt | None:
        if not self._waiting:
            return None
        slot = self._waiting.pop()
        return Attempt(slot, self._tries[slot])

    def end(self, attempt: Attempt) -> None:
        pass

    def group_of(self, attempt: Attempt) -> str:
        return _GROUP

    def usage_for(self, rows: int) -> Usage:
        examples = self._examples.values()
        prompt = sum(tokens_in(as_json([row.messages, row.tools])) for row in examples) // len(examples) + 160
        requests = (3 if self._world.is_live else 1) * (1 if self.has_judge else 2)
        return Usage(1, prompt, 60) * (requests * rows)

    def attempt(self, teacher: Teacher, attempt: Attempt) -> None:
        example = self._examples[attempt.slot]
        label = f"{attempt.slot}-{attempt.number}"
        with attempt.counting():
            solution = self._play(Asker(teacher, label, temperature=0), example)
            if self.has_judge:
                self._check_accepted(example, solution)
                attempt.rows.append(demonstration_row(example, solution, teacher.model))
            else:
                self._check_repeated(example, solution, self._play(Asker(teacher, label, temperature=0.7), example))
                attempt.rows.append(conversation_row(example, solution, teacher.model))

    def _play(self, asker: Asker, example: Example) -> Solution:
        return play(self._world, Solver(asker, copies_values=False, calls_at_once=not self._world.is_live), example)

    def _check_accepted(self, example: Example, solution: Solution) -> None:
        score = self._scorer.score(solution.completion, example)
        if score.problem:
            raise ServiceError(f"The example {example.id} cannot be judged: {score.problem}")
        if score.total is None:
            raise InputError(f"No reward applies to the example {example.id}. Choose one that fits these prompts.")
        is_accepted = score.total >= self._min_reward if self._grades else score.verdict.correct
        if not is_accepted:
            raise Removed(Check.JUDGED, f"{score.total:.2g} for {example.id}: {describe(solution)}")

    def _check_repeated(self, example: Example, first: Solution, second: Solution) -> None:
        """Live lookups may differ, as they may in training."""
        calls = [each.writes if self._world.is_live else each.calls for each in (first, second)]
        ends_alike = (first.ending, bool(first.calls)) == (second.ending, bool(second.calls))
        if not (ends_alike and are_same_calls(calls[0], calls[1], example.tools, self._world.run.reward.free_text)):
            raise Removed(Check.SOLVED, f"{example.id}: {describe(first)}, and then {describe(second)}")


def _check_plain_prompts(examples: Sequence[Example]) -> None:
    for example in examples:
        if example.answer is not None:
            raise InputError(
                f"dataset: the example {example.id} has an answer already. Train on these rows as they are, or name "
                "the reward that should judge the teacher by them, as in reward=math."
            )
        if not example.tools:
            raise InputError(
                f"dataset: the example {example.id} has no tools, so only a judge can check the teacher's reply. Add "
                "reward=llm_judge, or name tools with tools=mcp or dataset.tools=FILE."
            )
