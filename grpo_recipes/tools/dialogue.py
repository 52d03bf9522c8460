"""Decides what follows a reply of the model's: its calls' results, the user's next turn, or the end."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from grpo_recipes.chat.calls import Call, parse_reply
from grpo_recipes.config.schema import Settings
from grpo_recipes.core.episode import Ending, Episode, Outcome
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.tools.session import MALFORMED, ToolSession
from grpo_recipes.tools.toolbox import Toolbox

_AT_ONCE = 8


@dataclass
class Dialogue:
    """An episode as messages, whoever writes its replies."""

    session: ToolSession
    settings: Settings
    messages: list[Message] = field(default_factory=list)
    answer: str = ""
    ending: Ending | None = None
    outcome: Outcome | None = None
    # Since the user last spoke.
    _replies: int = 0

    @classmethod
    def begin(cls, toolbox: Toolbox, settings: Settings, example: Example, seed: str = "") -> "Dialogue":
        session = ToolSession(toolbox, example, settings.tools.max_output_chars, seed)
        session.start()
        return cls(session, settings)

    def respond_to_text(self, text: str, was_cut: bool = False) -> list[Message]:
        rules, tools = self.settings.reward, self.session.tools
        reply = parse_reply(text, rules.call_syntax, tools)
        names = {tool["name"] for tool in tools}
        # An answer may itself be JSON with a `name`.
        calls = [call for call in reply.calls if reply.tagged or call.name in names]
        wants_tool = bool(calls) or ("<tool_call" in reply.text and not reply.still_thinking)
        # A server would return it as text, and the client would take that as the end.
        is_lost = wants_tool and rules.strict and not reply.delivered
        return self.respond(text, calls if wants_tool and not is_lost else None, is_lost, was_cut)

    def respond(self, text: str, calls: Sequence[Call] | None, is_malformed: bool, was_cut: bool) -> list[Message]:
        """The messages that the model reads next, which the caller adds if they fit. With none, the episode is over."""
        limits = self.settings.tools
        self._replies += 1
        self.messages.append({"role": "assistant", "content": text})
        self.answer = text if calls is None and not is_malformed else ""
        following: list[Message] = []
        if was_cut:
            self.ending = "length_limit"
        elif calls is not None and not limits.final_reply:
            following = self._act(calls)
        elif calls is not None and self._replies == limits.max_turns:
            self.ending = "turn_limit"
        elif calls is not None:
            following = self.session.call_all(calls, limits.max_calls_per_turn)
        else:
            if is_malformed:
                self.session.refuse(MALFORMED)
            following = self._end_turn("malformed_call" if is_malformed else "answered")
        if self.session.problem:
            self.ending = "environment_lost"
        return [] if self.ending else following

    def _act(self, calls: Sequence[Call]) -> list[Message]:
        """Where no reply in words is wanted, the model reads the results only if it may correct a call."""
        limits, earlier = self.settings.tools, len(self.session.calls)
        results = self.session.call_all(calls, limits.max_calls_per_turn)
        if not any(call.failed for call in self.session.calls[earlier:]):
            return self._end_turn("answered")
        if self._replies == limits.max_turns:
            self.ending = "turn_limit"
        return results

    def _end_turn(self, ending: Ending) -> list[Message]:
        """The user's next turn. If there is none, the episode is over."""
        turn = self.session.next_user_turn()
        if not turn:
            self.ending = ending
            return []
        self.answer = ""
        self._replies = 0
        return [turn]

    def add(self, messages: Sequence[Message]) -> None:
        self.messages += [{"role": message["role"], "content": message["content"]} for message in messages]

    def finish(self) -> None:
        self.outcome = self.outcome or self.session.finish()

    def episode(self, tokens: int = 0, seconds: float = 0.0, joules: float | None = None) -> Episode:
        self.finish()
        ending = self.ending or "turn_limit"
        return Episode(self.answer, self.messages, self.session.calls, tokens, seconds, joules, ending, self.outcome)


class ScriptedModel:
    """Plays episodes whose replies are given. Their calls really run."""

    def __init__(self, toolbox: Toolbox, settings: Settings) -> None:
        self._toolbox, self._settings = toolbox, settings
        self._untouched: dict[int, tuple[Example, Outcome]] = {}

    def play(self, scripts: Sequence[Sequence[str]], examples: Sequence[Example]) -> list[Episode]:
        # The first goes alone, since it may have to list a server's tools, and shows what is wrong with all of them.
        pairs = list(zip(scripts, examples, strict=True))
        return [*map(self._play, pairs[:1]), *in_parallel(self._play, pairs[1:], _AT_ONCE)]

    def untouched(self, examples: Sequence[Example]) -> list[Outcome]:
        new = list({id(row): row for row in examples if id(row) not in self._untouched}.values())
        for row, episode in zip(new, self.play([()] * len(new), new), strict=True):
            self._untouched[id(row)] = row, episode.outcome
        return [self._untouched[id(row)][1] for row in examples]

    def _play(self, script: tuple[Sequence[str], Example]) -> Episode:
        replies, example = script
        dialogue = Dialogue.begin(self._toolbox, self._settings, example)
        for reply in replies:
            if not dialogue.ending:
                dialogue.add(dialogue.respond_to_text(reply))
        episode = dialogue.episode()
        if episode.outcome.problem:
            raise InputError(f"{episode.outcome.problem}. That was for the example {example.id}.")
        return episode


def first_observation(toolbox: Toolbox, settings: Settings, example: Example) -> str | None:
    return ScriptedModel(toolbox, settings).untouched([example])[0].observation if toolbox.observes else None
