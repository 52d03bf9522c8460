"""The trainer for episodes of several turns."""

import functools
from collections.abc import Sequence
from typing import Any

from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner, Sampled, Turn
from grpo_recipes.training.sharing_trainer import SharingTrainer


class EpisodeTrainer(SharingTrainer):
    """TRL's tool loop with a body of ours. TRL generates the first turn, and masks what the loop marks as given.

    Its own body needs a chat template that renders calls, has no time-outs, and lets ZeRO-3's ranks drift apart.
    """

    def use_tools(self, runner: EpisodeRunner, rows: Sequence[RenderedExample]) -> None:
        self._runner, self._rows, self.tools = runner, rows, list(runner.toolbox.providers)

    def _generate(self, prompts: list[str]) -> tuple[Any, ...]:
        """The environments are reset first, since their observations are part of the prompts."""
        rows, (tokens, *_) = [self._rows[item["row"]] for item in self._sampled], super()._tokenize_prompts(prompts)
        self._rollouts = self._runner.begin(rows, tokens, seed=f"{self.args.seed}:{self.state.global_step}")
        return super()._generate(prompts)

    def _tokenize_prompts(self, prompts: list[str]) -> tuple[list[list[int]], None, dict[str, object]]:
        return [rollout.prompt_tokens for rollout in self._rollouts], None, {}

    def _generate_single_turn(self, prompt_ids: list[list[int]], *arguments: object, **options: object) -> Sampled:
        self._turn = Turn.measure(functools.partial(super()._generate_single_turn, prompt_ids, *arguments, **options))
        return self._turn.tokens, self._turn.log_probs, self._turn.candidates

    def _tool_call_loop(self, prompts: list[str], prompt_ids: list[list[int]], *_: object) -> tuple[object, ...]:
        first, rollouts, self._rollouts = self._turn, self._rollouts, []
        self._runner.play(rollouts, self._next_turn, first)
        calls = [call for rollout in rollouts for call in rollout.dialogue.session.calls]
        return (
            [rollout.mask for rollout in rollouts],
            [rollout.episode for rollout in rollouts],
            [rollout.tokens for rollout in rollouts],
            first.log_probs and [rollout.log_probs for rollout in rollouts],
            first.candidates and [rollout.candidates for rollout in rollouts],
            len(calls),
            sum(call.failed for call in calls),
            [],
        )

    def _next_turn(self, contexts: list[list[int]], room: int) -> Turn:
        with self.engine.shortened(self, room):
            self._generate_single_turn(contexts, None, {}, num_generations=1)
        return self._turn
