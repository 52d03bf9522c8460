"""Runs episodes, for training and evaluation alike: the model replies, its calls run, and it goes on."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from transformers import PreTrainedTokenizerBase

from grpo_recipes.core import ranks
from grpo_recipes.core.energy import energy_counter
from grpo_recipes.core.episode import Ending, Episode, ToolUse
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.messages import Message
from grpo_recipes.data.prompts import PromptRenderer, decode_completion
from grpo_recipes.rewards.calls import parse_reply
from grpo_recipes.rewards.scorer import in_parallel
from grpo_recipes.run.run import Run
from grpo_recipes.tools.definitions import environments, tool_definitions
from grpo_recipes.tools.session import MALFORMED, ToolSession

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


@dataclass
class Rollout:
    """All that follows a prompt. `mask` is 1 for the model's own tokens, and 0 for those that it was given."""

    session: ToolSession
    prompt: str
    tokens: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    candidates: list[list[int]] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    calls: list[ToolUse] = field(default_factory=list)
    answer: str = ""
    seconds: float = 0.0
    joules: float | None = None
    ending: Ending | None = None

    @property
    def episode(self) -> Episode:
        seconds = self.seconds + sum(call.seconds for call in self.calls)
        return Episode(
            self.answer, self.messages, self.calls, sum(self.mask), seconds, self.joules, self.ending or "answered"
        )


class EpisodeRunner:
    def __init__(self, run: Run, tokenizer: PreTrainedTokenizerBase, stops: Sequence[int]) -> None:
        self.tools = tool_definitions(run.tools)
        for tool in environments(self.tools).values():
            tool.try_out()  # What is slow the first time, such as an index, must not count against a call.
        self._run, self._tokenizer, self._stops = run, tokenizer, stops
        self._renderer = PromptRenderer(tokenizer, run, "")

    def roll_out(
        self,
        rows: Sequence[RenderedExample],
        prompts: Sequence[list[int]],
        generate: Callable[[list[list[int]], int], Turn],
        first: Turn | None = None,
    ) -> list[Rollout]:
        """`generate` takes contexts and the most tokens that any of them has room for. All ranks call this together."""
        limits, longest = self._run.tools, self._run.max_completion_tokens
        rollouts = [Rollout(ToolSession(self.tools, row.example, limits.max_output_chars), row.prompt) for row in rows]
        try:
            for number in range(1, limits.max_turns + 1):
                live = [index for index, rollout in enumerate(rollouts) if not rollout.ending]
                room = max(ranks.gather(max((longest - len(rollouts[i].tokens) for i in live), default=0)))
                if not room:
                    break
                # Under ZeRO-3 generating is collective, so a rank whose episodes are over still takes part.
                contexts = [prompts[index] + rollouts[index].tokens for index in live] or [prompts[0][:1]]
                turn = first if first and number == 1 else generate(contexts, min(room, limits.max_turn_tokens or room))
                for place, index in enumerate(live):
                    self._add_reply(rollouts[index], turn, place)
                act = functools.partial(self._act, last=number == limits.max_turns)
                results = in_parallel(act, [rollouts[index] for index in live], self._run.reward.workers)
                for index, found in zip(live, results, strict=True):
                    self._add_results(rollouts[index], found)
        finally:
            for rollout in rollouts:
                rollout.session.close()
        return rollouts

    def _add_reply(self, rollout: Rollout, turn: Turn, place: int) -> None:
        tokens = turn.tokens[place][: self._run.max_completion_tokens - len(rollout.tokens)]
        rollout.tokens += tokens
        rollout.mask += [1] * len(tokens)
        rollout.log_probs += turn.log_probs[place][: len(tokens)] if turn.log_probs else []
        rollout.candidates += turn.candidates[place][: len(tokens)] if turn.candidates else []
        # Rows are generated together: each waits as long as its own tokens take, and uses its share of the energy.
        rollout.seconds += turn.seconds * len(tokens) / max(1, *map(len, turn.tokens))
        if turn.joules is not None:
            rollout.joules = (rollout.joules or 0) + turn.joules * len(tokens) / max(1, sum(map(len, turn.tokens)))
        text = decode_completion(self._tokenizer, rollout.prompt, tokens, self._stops)
        rollout.messages.append({"role": "assistant", "content": text})

    def _act(self, rollout: Rollout, last: bool) -> list[Message]:
        """Runs the calls of the newest reply and returns their results, or ends the episode."""
        text, rules = rollout.messages[-1]["content"], self._run.reward
        reply = parse_reply(text, rules.call_syntax, [tool.schema for tool in self.tools.values()])
        # An answer may itself be JSON with a `name`.
        calls = [call for call in reply.calls if reply.tagged or call.name in self.tools]
        wants_tool = bool(calls) or ("<tool_call" in reply.text and not reply.still_thinking)
        was_cut = not rollout.tokens or rollout.tokens[-1] not in self._stops
        # A server would return it as text, and the client would take that as the end.
        is_lost = wants_tool and rules.strict and not reply.delivered and not was_cut
        if was_cut or last or is_lost or not wants_tool:
            rollout.answer = "" if wants_tool else text
            rollout.ending = "length_limit" if was_cut else "turn_limit" if wants_tool else "answered"
            if is_lost:
                rollout.ending = "malformed_call"
                rollout.calls.append(rollout.session.refuse(MALFORMED)[1])
            return []
        results = rollout.session.call_all(calls, self._run.tools.max_calls_per_turn)
        rollout.calls += [use for _, use in results]
        return [message for message, _ in results]

    def _add_results(self, rollout: Rollout, results: list[Message]) -> None:
        if not results:
            return
        given = self._renderer.encode_results(results, self._stops)
        if len(rollout.tokens) + len(given) >= self._run.max_completion_tokens:
            rollout.ending = "length_limit"
            return
        rollout.tokens += given
        rollout.mask += [0] * len(given)
        rollout.log_probs += [0.0] * len(given)
        rollout.candidates += [[token] for token in given]
        rollout.messages += [{"role": "tool", "content": result["content"]} for result in results]
