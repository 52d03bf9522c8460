"""The gold answers of the training rows as tokens to learn, in the form in which the model would write them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from grpo_recipes.chat.forms import calling, with_call_ids
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, opened_thinking, tools_text, with_observation
from grpo_recipes.chat.replies import THINKING
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.core.messages import Message
from grpo_recipes.data.demonstrations import may_be_shown
from grpo_recipes.engine.loading import end_tokens, stop_tokens
from grpo_recipes.engine.sharing.log_probs import IGNORED
from grpo_recipes.engine.sharing.tree import Tokens
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.rewards.shortcuts import gold_completion
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.run.run import Run
from grpo_recipes.tools.dialogue import first_observation
from grpo_recipes.tools.toolbox import Toolbox

CHECKED_ONLY = "are checked only"
NO_GOLD = "have no gold answer"
NO_EPISODE = "have no gold episode in `demonstration`"
TOO_LONG = "have one that is too long (trainer.max_completion_length, tools.max_turns)"


@dataclass(frozen=True)
class GoldRow:
    """A prompt and its gold answer. The prompt and any tool results have the label IGNORED."""

    tokens: Tokens
    labels: Tokens

    @property
    def learned_tokens(self) -> int:
        return int((self.labels != IGNORED).sum())

    @property
    def opens_reply(self) -> list[bool]:
        """For each learned token, whether it is the first of a reply."""
        return (self.labels[:-1] == IGNORED)[self.labels[1:] != IGNORED].tolist()


class GoldAnswers:
    """Rows are tokenized when they are used, since a run may see only a few of many."""

    def __init__(self, run: Run, rows: Sequence[RenderedExample], tokenizer: Any, scorer: Scorer | None = None) -> None:
        self._run, self._rows, self._tokenizer, self._scorer = run, rows, tokenizer, scorer or run.build_scorer()
        self._renderer = PromptRenderer(tokenizer, run, tools_text(run, []))
        self._toolbox = Toolbox(run.tools)
        self._end_of_words, self._end_of_calls = end_tokens(run, tokenizer)
        self._stops = stop_tokens(run, tokenizer, None)

    @cached_property
    def obstacles(self) -> list[str | None]:
        """For each row, why it cannot be taught."""
        return [self.obstacle(number) for number in range(len(self._rows))]

    @property
    def usable(self) -> list[int]:
        return [number for number, obstacle in enumerate(self.obstacles) if not obstacle]

    @property
    def left_out(self) -> Counter[str]:
        return Counter(filter(None, self.obstacles))

    def obstacle(self, number: int) -> str | None:
        run, example = self._run, self._rows[number].example
        if example.checked_only:
            return CHECKED_ONLY
        turns = self.turns(example)
        if not any(map(_is_learned, turns)):
            return NO_EPISODE if run.tools.use else NO_GOLD
        # Long demonstrations would teach replies that get cut off. An answer itself cannot be any shorter.
        limit = run.max_completion_tokens
        if turns is not example.demonstration:
            limit = max(limit, run.prompt.max_tokens)
        # Text has no more tokens than bytes, which spares tokenizing most answers.
        if len(turns) == 1 and len(self._reply(number, turns[0]).encode(errors="replace")) < limit:
            return None
        if _most_replies_in_a_row(turns) > run.tools.max_turns or len(self._completion(number)[0]) > limit:
            return TOO_LONG
        return None

    def turns(self, example: Example) -> list[Message]:
        """Whatever teaches or shows a gold answer takes it from here."""
        if not may_be_shown(example, self._run):
            return []
        if self._run.tools.use or len(example.demonstration) == 1:
            return example.demonstration
        if example.answer and is_calls(example.answer):
            return [calling(example.answer if isinstance(example.answer, list) else [example.answer])]
        text = gold_completion(self._scorer, example, self._run.reward.call_syntax)
        return [{"role": "assistant", "content": text}] if text else []

    def row(self, number: int, observes: bool = True) -> GoldRow:
        """With `observes`, the row's environment is reset, since its first observation is part of the prompt."""
        row = self._rows[number]
        observation = first_observation(self._toolbox, self._run, row.example) if observes else None
        text = self._renderer.render(with_observation(row.example, observation)) if observation else row.prompt
        prompt, (tokens, labels) = self._encode(text), self._completion(number)
        return GoldRow(np.array([*prompt, *tokens], np.int64), np.array([IGNORED] * len(prompt) + labels, np.int64))

    def conversation(self, number: int) -> list[Message]:
        """The row's messages and then its gold answer, as an example for a prompt."""
        example, limit = self._rows[number].example, self._run.tools.max_output_chars
        asked = with_observation(example, first_observation(self._toolbox, self._run, example)).messages
        turns = self.turns(example)
        return asked + [
            turn | {"content": turn["content"][:limit]} if turn["role"] == "tool" else turn for turn in turns
        ]

    def expected(self, number: int) -> tuple[list[int], list[int]] | None:
        """The prompt and a guess at what follows it. Without a gold answer, another row's has at least the form."""
        source = self._first_usable if self.obstacle(number) else number
        if source is None:
            return None
        return self._encode(self._rows[number].prompt), self._completion(source)[0]

    @cached_property
    def _first_usable(self) -> int | None:
        return next((number for number in range(len(self._rows)) if not self.obstacle(number)), None)

    def _completion(self, number: int) -> tuple[list[int], list[int]]:
        tokens: list[int] = []
        labels: list[int] = []
        results: list[Message] = []
        for turn in with_call_ids(self.turns(self._rows[number].example)):
            if turn["role"] != "assistant":
                limit = self._run.tools.max_output_chars if turn["role"] == "tool" else None
                results.append(turn | {"content": turn["content"][:limit]})
                continue
            given = self._renderer.encode_results(results, self._stops) if results else []
            end = self._end_of_calls if "tool_calls" in turn else self._end_of_words
            reply = [*self._continuation(self._rows[number].prompt, self._reply(number, turn)), end]
            tokens += given + reply
            labels += [IGNORED] * len(given)
            labels += reply if _is_learned(turn) else [IGNORED] * len(reply)
            results = []
        return tokens, labels

    def _reply(self, number: int, turn: Message) -> str:
        text = self._renderer.render_reply(turn)
        prompt = self._rows[number].prompt
        opening = opened_thinking(prompt)
        if not opening:
            return text
        # The template has opened the thinking block, and the reply must close it.
        closing = "\n</think>\n\n" if prompt.endswith("<think>\n") else THINKING[opening]
        return text.removeprefix(opening).lstrip() if text.startswith(opening) else closing + text

    def _continuation(self, prompt: str, text: str) -> list[int]:
        """Alone, the text would get a leading space from some tokenizers."""
        end = prompt[-32:]
        start, joined = self._encode(end), self._encode(end + text)
        if joined[: len(start)] == start and joined != start:
            return joined[len(start) :]
        return self._encode(text)

    def _encode(self, text: str) -> list[int]:
        return encode_prompts(self._tokenizer, [text])[0]


def _is_learned(turn: Message) -> bool:
    return turn["role"] == "assistant" and turn.get("weight") != 0


def _most_replies_in_a_row(turns: Sequence[Message]) -> int:
    """The assistant's replies to one turn of the user's."""
    most = replies = 0
    for turn in turns:
        if turn["role"] == "user":
            replies = 0
        elif turn["role"] == "assistant":
            replies += 1
        most = max(most, replies)
    return most
