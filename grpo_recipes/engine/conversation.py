"""A person's conversation with a model, whose prompts have the form that the run trained it on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from transformers import GenerationConfig, PreTrainedTokenizerBase

from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.forms import calling
from grpo_recipes.chat.prompts import PromptRenderer, decode_completion, encode_prompts, with_observation
from grpo_recipes.chat.replies import after_thinking
from grpo_recipes.chat.translation import OPEN
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, Message
from grpo_recipes.engine.decoding.generate import GREEDY, Generator
from grpo_recipes.engine.loading import end_tokens, load_for_answering, mixed_precision
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.session import ToolSession
from grpo_recipes.tools.toolbox import Toolbox

_ENDINGS = {
    "length_limit": "The reply was cut off. trainer.max_completion_length and tools.max_turn_tokens set its limit.",
    "turn_limit": "The model has used up tools.max_turns, and gets no result for its last call.",
    "malformed_call": "A server would not hand this over as a call, so it was not run.",
}


@dataclass(frozen=True)
class Said:
    speaker: Literal["model", "tool", "note"]
    text: str


@dataclass(frozen=True)
class Speaker:
    """A model. `reply` takes a prompt's tokens and the room after them, and `context` is the most that it can read."""

    reply: Callable[[list[int], int], list[int]]
    tokenizer: PreTrainedTokenizerBase
    renderer: PromptRenderer
    stops: Sequence[int]
    context: int | None


def load_speaker(run: Run, trained: Run, source: ModelSource, tools_text: str) -> Speaker:
    """It decodes greedily, as in evaluation. `trained` has the settings under which its prompts were rendered."""
    tokenizer = source.load_tokenizer(run)
    model = load_for_answering(run, source, tokenizer, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
    stops = model.generation_config.eos_token_id

    def reply(prompt: list[int], room: int) -> list[int]:
        config = GenerationConfig(
            **GREEDY, eos_token_id=stops, pad_token_id=tokenizer.pad_token_id, max_new_tokens=room, disable_compile=True
        )
        with mixed_precision(run):
            return Generator(None).generate(model, [prompt], config)[0]

    context = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return Speaker(reply, tokenizer, PromptRenderer(tokenizer, trained, tools_text), stops, context)


class Conversation:
    """It begins as the `opening` does, which has no request yet. All its calls go to one session of the run's tools.

    A model that learned from episodes read each result as tokens added to its own. Any other model got every prompt
    rendered anew from the messages, and many templates give another text that way.
    """

    def __init__(self, run: Run, speaker: Speaker, opening: Example, as_episode: bool) -> None:
        self._run = run
        self._speaker = speaker
        self._example = opening
        self._as_episode = as_episode
        self._toolbox = Toolbox(run.tools)
        self._session: ToolSession | None = None
        self._prompt = ""
        self._tokens: list[int] = []

    def answer(self, request: str) -> Iterator[Said]:
        """All that happens until it is the person's turn again. A call runs only after it has been yielded."""
        incoming = [Message(role="user", content=request)]
        if not self._session:
            self._session = self._start(incoming[0])
            if self._session.observation:
                yield Said("tool", self._session.observation)
        dialogue = Dialogue(self._session, self._run)
        while incoming:
            self._read(incoming)
            room = self._room()
            if room <= 0:
                yield Said("note", "The conversation is longer than the model can read. Type /new to start again.")
                return
            text, was_cut = self._write(room)
            yield Said("model", text)
            earlier_calls = len(self._session.calls)
            incoming = dialogue.respond_to_text(text, was_cut)
            self._require_tools()
            self._remember(self._as_message(text, has_results=bool(incoming)))
            for result in incoming:
                yield Said("tool", result["content"])
            if dialogue.ending == "answered" and len(self._session.calls) > earlier_calls:
                yield Said("note", "That worked. With tools.final_reply=false, the model adds no words.")
        if dialogue.ending in _ENDINGS:
            yield Said("note", _ENDINGS[dialogue.ending])

    def close(self) -> None:
        if self._session:
            self._session.close()

    def _start(self, request: Message) -> ToolSession:
        """The model is shown the tools of its training. Those that nothing here may run are refused when called."""
        example = replace(self._example, messages=[*self._example.messages, request])
        named, other = self._toolbox.runners(replace(example, tools=[]))
        runnable = [tool for tool in example.tools if other or tool["name"] in named]
        self._session = ToolSession(self._toolbox, replace(example, tools=runnable), self._run.tools.max_output_chars)
        self._session.start()
        self._require_tools()
        return self._session

    def _require_tools(self) -> None:
        if self._session and self._session.problem:
            raise InputError(f"{self._session.problem}. The conversation cannot go on without its tools.")

    def _read(self, incoming: list[Message]) -> None:
        speaker = self._speaker
        self._remember(*incoming)
        if self._as_episode and self._tokens:
            self._tokens += speaker.renderer.encode_results(incoming, speaker.stops)
            return
        if self._session and not self._tokens:
            self._example = with_observation(self._example, self._session.observation)
        self._prompt = speaker.renderer.render(self._example)
        (self._tokens,) = encode_prompts(speaker.tokenizer, [self._prompt])

    def _room(self) -> int:
        limits = [self._run.max_completion_tokens]
        if self._as_episode and self._run.tools.max_turn_tokens:
            limits.append(self._run.tools.max_turn_tokens)
        if self._speaker.context:
            limits.append(self._speaker.context - len(self._tokens))
        return min(limits)

    def _write(self, room: int) -> tuple[str, bool]:
        speaker = self._speaker
        tokens = speaker.reply(list(self._tokens), room)
        was_cut = tokens[-1] not in speaker.stops
        self._tokens += tokens
        if was_cut:
            self._tokens.append(end_tokens(self._run, speaker.tokenizer)[0])
        return decode_completion(speaker.tokenizer, self._prompt, tokens, speaker.stops), was_cut

    def _as_message(self, text: str, has_results: bool) -> Message:
        """As a log has it: without the thinking, and with the calls apart from the words."""
        reply = parse_reply(text, self._run.reward.call_syntax, self._example.tools)
        if not (has_results and reply.calls):
            return Message(role="assistant", content=(after_thinking(text) or "").strip())
        words = reply.text.partition(OPEN)[0].strip() if reply.tagged else ""
        return calling([FunctionCall(name=call.name, arguments=call.arguments) for call in reply.calls], words)

    def _remember(self, *messages: Message) -> None:
        self._example = replace(self._example, messages=[*self._example.messages, *messages])
