"""Runs episodes, for training and evaluation alike: the model replies, its calls run, and it goes on."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from transformers import PreTrainedTokenizerBase

from grpo_recipes.chat.prompts import PromptRenderer, decode_completion, encode_prompts, tools_text, with_observation
from grpo_recipes.core.episode import Episode
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.core.messages import Message
from grpo_recipes.run.run import Run
from grpo_recipes.system import ranks
from grpo_recipes.system.energy import energy_counter
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox

# The fields of a `Turn` that an engine returns.
Sampled = tuple[list[list[int]], list[list[float]] | None, list[list[list[int]]] | None]


@dataclass(frozen=True)
class Turn:
    """One reply for each context. Some engines also give the tokens' log-probabilities and candidate sets."""

    tokens: list[list[int]]
    log_probs: list[list[float]] | None
    candidates: list[list[list[int]]] | None
    seconds: float
    joules: float | None

    @classmethod
    def measure(cls, generate: Callable[[], Sampled]) -> "Turn":
        counter = energy_counter()
        started, used = time.perf_counter(), counter() if counter else 0
        tokens, log_probs, candidates = generate()
        # A counter that has wrapped around would give less than nothing.
        joules = max(counter() - used, 0) if counter else None
        return cls(tokens, log_probs, candidates, time.perf_counter() - started, joules)


# It takes contexts, and the most tokens that any of them has room for.
Generate = Callable[[list[list[int]], int], Turn]


@dataclass(eq=False)
class Rollout:
    """All that follows a prompt. `mask` is 1 for the model's own tokens, and 0 for those that it was given."""

    dialogue: Dialogue
    prompt: str
    prompt_tokens: list[int]
    tokens: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    candidates: list[list[int]] = field(default_factory=list)
    seconds: float = 0.0
    joules: float | None = None

    @property
    def episode(self) -> Episode:
        seconds = self.seconds + sum(call.seconds for call in self.dialogue.session.calls)
        return self.dialogue.episode(sum(self.mask), seconds, self.joules)


class EpisodeRunner:
    def __init__(
        self,
        run: Run,
        tokenizer: PreTrainedTokenizerBase,
        stops: Sequence[int],
        render: Callable[[Example], str] | None = None,
    ) -> None:
        """`render` has made the rows' prompts, where those are not the run's usual ones."""
        self.toolbox = Toolbox(run.tools)
        self.toolbox.try_out()
        self._run, self._tokenizer, self._stops = run, tokenizer, stops
        self._renderer = PromptRenderer(tokenizer, run, tools_text(run, []))
        self._render = render or self._renderer.render

    def roll_out(
        self, rows: Sequence[RenderedExample], prompts: Sequence[list[int]], generate: Generate
    ) -> list[Rollout]:
        return self.play(self.begin(rows, prompts), generate)

    def begin(self, rows: Sequence[RenderedExample], prompts: Sequence[list[int]], seed: str = "") -> list[Rollout]:
        """Resets each row's environment, whose first observation becomes part of the prompt."""
        dialogues = in_parallel(
            lambda row: Dialogue.begin(self.toolbox, self._run, row.example, seed), list(rows), len(rows)
        )
        rollouts = [Rollout(each, row.prompt, ids) for each, row, ids in zip(dialogues, rows, prompts, strict=True)]
        for rollout, row in zip(rollouts, rows, strict=True):
            observation = rollout.dialogue.session.observation
            if observation:
                rollout.prompt = self._render(with_observation(row.example, observation))
                (rollout.prompt_tokens,) = encode_prompts(self._tokenizer, [rollout.prompt])
        return rollouts

    def play(self, rollouts: list[Rollout], generate: Generate, first: Turn | None = None) -> list[Rollout]:
        """All ranks call this together. Each episode has a thread for its calls, so that none waits for another's."""
        longest, per_turn = self._run.max_completion_tokens, self._run.tools.max_turn_tokens
        ready = rollouts
        acting: dict[Future[list[Message]], Rollout] = {}
        try:
            with ThreadPoolExecutor(len(rollouts)) as threads:
                while True:
                    room = max(ranks.gather(max((longest - len(each.tokens) for each in ready), default=0)))
                    if not room:
                        break
                    # Under ZeRO-3 generating is collective, so a rank whose episodes are over still takes part.
                    contexts = [each.prompt_tokens + each.tokens for each in ready] or [rollouts[0].prompt_tokens[:1]]
                    turn = first or generate(contexts, min(room, per_turn or room))
                    first = None
                    for place, rollout in enumerate(ready):
                        text = self._add_reply(rollout, turn, place)
                        was_cut = not rollout.tokens or rollout.tokens[-1] not in self._stops
                        acting[threads.submit(rollout.dialogue.respond_to_text, text, was_cut)] = rollout
                    going_on = self._await_results(acting, turn.seconds)
                    ready = [rollout for rollout in rollouts if rollout in going_on]
        finally:
            in_parallel(Dialogue.finish, [rollout.dialogue for rollout in rollouts], len(rollouts))
        return rollouts

    def _await_results(self, acting: dict[Future[list[Message]], Rollout], generation_seconds: float) -> set[Rollout]:
        """Stragglers stay in `acting`, and join a later turn. That costs a generation, which is worth waiting for."""
        ready: set[Rollout] = set()
        straggler_seconds = self._run.tools.straggler_seconds
        timeout = max(straggler_seconds, generation_seconds) if straggler_seconds else None
        while acting:
            done = wait(acting, timeout if ready else None, FIRST_COMPLETED).done
            if not done:
                break
            for job in done:
                rollout = acting.pop(job)
                self._add_results(rollout, job.result())
                if not rollout.dialogue.ending:
                    ready.add(rollout)
        return ready

    def _add_reply(self, rollout: Rollout, turn: Turn, place: int) -> str:
        tokens = turn.tokens[place][: self._run.max_completion_tokens - len(rollout.tokens)]
        rollout.tokens += tokens
        rollout.mask += [1] * len(tokens)
        if turn.log_probs:
            rollout.log_probs += turn.log_probs[place][: len(tokens)]
        if turn.candidates:
            rollout.candidates += turn.candidates[place][: len(tokens)]
        # Rows are generated together: each waits as long as its own tokens take, and uses its share of the energy.
        rollout.seconds += turn.seconds * len(tokens) / max(1, *map(len, turn.tokens))
        if turn.joules is not None:
            rollout.joules = (rollout.joules or 0) + turn.joules * len(tokens) / max(1, sum(map(len, turn.tokens)))
        return decode_completion(self._tokenizer, rollout.prompt, tokens, self._stops)

    def _add_results(self, rollout: Rollout, results: list[Message]) -> None:
        if not results:
            return
        given = self._renderer.encode_results(results, self._stops)
        if len(rollout.tokens) + len(given) >= self._run.max_completion_tokens:
            rollout.dialogue.ending = "length_limit"
            return
        rollout.tokens += given
        rollout.mask += [0] * len(given)
        rollout.log_probs += [0.0] * len(given)
        rollout.candidates += [[token] for token in given]
        rollout.dialogue.add(results)
