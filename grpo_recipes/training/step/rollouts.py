"""The two kinds of completion: one reply, or an episode of several turns with live tools."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from grpo_recipes.chat.prompts import decode_completion, encode_prompts
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.system import ranks
from grpo_recipes.training.step.groups import Completion
from grpo_recipes.training.step.metrics import StepMetrics
from grpo_recipes.training.step.policy import Policy


class Rollouts(Protocol):
    def roll_out(
        self, policy: Policy, rows: Sequence[int], seed: str, metrics: StepMetrics
    ) -> tuple[list[Completion], list[str]]:
        """A completion for each of this rank's rows, and what the rewards are to read of it."""


@dataclass(frozen=True)
class Replies:
    rows: Sequence[RenderedExample]
    tokenizer: Any
    stops: Sequence[int]

    def roll_out(
        self, policy: Policy, rows: Sequence[int], seed: str, metrics: StepMetrics
    ) -> tuple[list[Completion], list[str]]:
        prompts = encode_prompts(self.tokenizer, [self.rows[row].prompt for row in rows])
        replies, log_probs, candidates = policy.begin(rows, prompts)(prompts)
        completions, texts = [], []
        for place, (row, tokens) in enumerate(zip(rows, replies, strict=True)):
            completion = Completion(
                prompt=prompts[place],
                tokens=tokens,
                mask=[1] * len(tokens),
                log_probs=log_probs[place] if log_probs else None,
                candidates=candidates[place] if candidates else None,
            )
            completions.append(completion)
            texts.append(decode_completion(self.tokenizer, self.rows[row].prompt, tokens, self.stops))
        return completions, texts


@dataclass(frozen=True)
class Episodes:
    """TRL's tool loop needs a template that renders calls, has no time-outs, and lets ZeRO-3's ranks drift apart."""

    rows: Sequence[RenderedExample]
    tokenizer: Any
    runner: EpisodeRunner

    def roll_out(
        self, policy: Policy, rows: Sequence[int], seed: str, metrics: StepMetrics
    ) -> tuple[list[Completion], list[str]]:
        examples = [self.rows[row] for row in rows]
        # The environments are reset first, since their observations are part of the prompts.
        rollouts = self.runner.begin(examples, encode_prompts(self.tokenizer, [row.prompt for row in examples]), seed)
        prompts = [rollout.prompt_tokens for rollout in rollouts]
        generate = policy.begin(rows, prompts)

        def next_turn(contexts: list[list[int]], room: int) -> Turn:
            return Turn.measure(lambda: generate(contexts, room))

        first = Turn.measure(lambda: generate(prompts))
        self.runner.play(rollouts, next_turn, first)
        completions = [
            Completion(
                prompt=rollout.prompt_tokens,
                tokens=rollout.tokens,
                mask=rollout.mask,
                log_probs=rollout.log_probs if first.log_probs else None,
                candidates=rollout.candidates if first.candidates else None,
            )
            for rollout in rollouts
        ]
        episodes = [rollout.episode for rollout in rollouts]
        self._add_metrics(metrics, episodes)
        return completions, [*episodes]

    def _add_metrics(self, metrics: StepMetrics, episodes: list[Episode]) -> None:
        for episode in episodes:
            metrics.add_own("episodes/turns", episode.turns)
            metrics.add_own("episodes/seconds", episode.seconds)
            metrics.add_own("episodes/answered", episode.ending == "answered")
            metrics.add_own("episodes/refused_calls", sum(call.name is None for call in episode.calls))
            if episode.joules is not None:
                metrics.add_own("episodes/joules", episode.joules)
            for name in self.runner.toolbox.names:
                calls = [call for call in episode.calls if call.name == name]
                metrics.add_own(f"tools/{name}/calls", len(calls))
                metrics.add_own(f"tools/{name}/failures", sum(call.failed for call in calls))
        mine = [call.failed for episode in episodes for call in episode.calls]
        failed = [each for theirs in ranks.gather(mine) for each in theirs]
        metrics.add("tools/call_frequency", len(failed) / (len(episodes) * ranks.world_size()))
        metrics.add("tools/failure_frequency", sum(failed) / max(len(failed), 1))
