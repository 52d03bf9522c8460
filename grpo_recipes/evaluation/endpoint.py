"""Lets a model behind an OpenAI-compatible server answer rows, with one reply each or with a whole episode."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from grpo_recipes.chat.forms import as_functions
from grpo_recipes.chat.prompts import with_observation
from grpo_recipes.clients.chat import ChatReply
from grpo_recipes.core.episode import Episode, Outcome
from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.evaluation.endpoint_client import Endpoint, Role
from grpo_recipes.evaluation.endpoint_messages import Turn, as_history, for_server, read_turn
from grpo_recipes.evaluation.evaluator import Completion
from grpo_recipes.evaluation.kept_replies import KeptReplies
from grpo_recipes.evaluation.usage import Spent
from grpo_recipes.run.run import Run
from grpo_recipes.system.parallel import in_parallel
from grpo_recipes.tools.dialogue import Dialogue
from grpo_recipes.tools.toolbox import Toolbox

_WITHHELD = "eval.endpoint: the server's filter withheld the reply"
_OPENING_CHARS = 80
_GREEDY = {"temperature": 0}


@dataclass(frozen=True)
class OwnModel:
    """The served model may be a run's own, which must be held to the run's token limits to get the same verdicts.

    `answers` has all that the run's model said for each row. `is_named` says that the command names a model.
    """

    answers: dict[str, str]
    is_named: bool
    thinks: bool

    def is_ruled_out_by(self, reply: ChatReply, example: Example) -> bool:
        is_cut_unseen = reply.was_cut and not (reply.words or reply.reasoning or "tool_calls" in reply.message)
        if (reply.reasoning or reply.reasoning_tokens or is_cut_unseen) and not self.thinks:
            return True
        opening = (reply.reasoning or reply.words).strip()[:_OPENING_CHARS]
        return self.is_named and reply.was_cut and not (opening and opening in self.answers.get(example.id, ""))


class EndpointAnswerer:
    def __init__(self, run: Run, model: str, kept: KeptReplies, own: OwnModel | None, role: Role = "eval") -> None:
        self._run = run
        self._endpoint = Endpoint(run, role)
        # Two servers may call their models alike.
        self._name = model if role == "eval" else [role, model]
        self._model = model
        self._kept = kept
        # While this is set, the run's token limits apply.
        self._own = None if run.eval.max_tokens else own
        self._toolbox = Toolbox(run.tools)
        self._toolbox.try_out()
        self._failure = threading.Event()
        self._cut_off = 0
        # By a job's key.
        self._spent: dict[str, list[Spent]] = {}
        self._greedy_keys: dict[str, str] = {}

    def spent_on(self, example: Example) -> list[Spent]:
        """For its greedy answer."""
        return self._spent.get(self._greedy_keys[repr(example)], [])

    def warnings(self) -> Iterator[str]:
        yield from self._endpoint.client.notes
        if self._cut_off:
            yield (
                f"The token limit cut off {self._cut_off} of the answers of {self._model}, and they were judged as "
                "they stood. To allow more tokens, set eval.max_tokens."
            )

    def prompt_lengths(self, rows: Sequence[RenderedExample]) -> list[int]:
        return [0] * len(rows)

    def complete(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        completions = self._answer_all(rows, _GREEDY)
        self._cut_off += sum(completion.was_cut for completion in completions)
        withheld = sum(isinstance(c.text, Episode) and c.text.outcome.problem == _WITHHELD for c in completions)
        if 2 * withheld > len(rows):
            raise ServiceError(f"{_WITHHELD} for {withheld} of {len(rows)} rows, so there is no verdict.")
        return completions

    def sample(self, rows: Sequence[RenderedExample]) -> list[Completion]:
        return self._answer_all(rows, {name: self._run.trainer.get(name, 1.0) for name in ("temperature", "top_p")})

    def _answer_all(self, rows: Sequence[RenderedExample], sampling: dict[str, Any]) -> list[Completion]:
        # A row comes once for each of its samples.
        seen: Counter[str] = Counter()
        jobs = []
        for row in rows:
            seen[row.example.id] += 1
            key = [self._name, row.example.id, sampling, seen[row.example.id]]
            jobs.append((row.example, key))
            if sampling is _GREEDY:
                self._greedy_keys[repr(row.example)] = repr(key)

        def answer(job: tuple[Example, list[Any]]) -> Completion:
            if self._failure.is_set():
                return Completion("", False)  # An earlier row's error is about to be raised.
            example, key = job
            try:
                if self._run.tools.use:
                    return self._episode(example, sampling, key)
                return self._reply(example, sampling, key)
            except BaseException:
                self._failure.set()
                raise

        return in_parallel(answer, jobs, self._run.eval.concurrency)

    def _reply(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Completion:
        turn = self._ask(example, for_server(example), sampling, self._run.max_completion_tokens, key)
        if turn.reply.was_withheld:
            # The scorer leaves an episode with a problem out, as neither right nor wrong.
            return Completion(Episode("", outcome=Outcome(problem=_WITHHELD)), False)
        return Completion(turn.text, turn.reply.was_cut)

    def _episode(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Completion:
        kept = self._kept.get(key)
        episode = Episode.restore(*kept) if kept else self._play(example, sampling, key)
        # A reward may need the instance itself. Such an episode is played again from its kept replies.
        if not (kept or episode.outcome.problem) and episode.outcome.instance is None:
            self._kept.add([key, "spent"], [astuple(each) for each in self._spent.get(repr(key), ())])
            self._kept.add(key, [str(episode), episode.details()])
        if kept:
            self._spent[repr(key)] = [Spent(*each) for each in self._kept.get([key, "spent"]) or ()]
        return Completion(episode, episode.ending == "length_limit")

    def _play(self, example: Example, sampling: dict[str, Any], key: list[Any]) -> Episode:
        longest = self._run.max_completion_tokens
        tokens = 0
        dialogue = Dialogue.begin(self._toolbox, self._run, example)
        started = time.perf_counter()
        history = for_server(with_observation(example, dialogue.session.observation))
        try:
            while not (dialogue.ending or dialogue.session.problem):
                room = min(longest - tokens, self._run.tools.max_turn_tokens or longest)
                turn = self._ask(replace(example, tools=dialogue.session.tools), history, sampling, room, key)
                if turn.reply.was_withheld:
                    dialogue.session.problem = _WITHHELD
                    break
                tokens += turn.reply.completion_tokens
                is_spent = self._own is not None and tokens >= longest
                was_cut = turn.reply.was_cut or bool(turn.calls and is_spent)
                following = dialogue.respond(turn.text, turn.calls or None, turn.calls is None, was_cut)
                if following and is_spent:
                    dialogue.ending = "length_limit"
                elif following:
                    dialogue.add(following)
                    history += as_history(turn, following)
        finally:
            dialogue.finish()
        return dialogue.episode(tokens, time.perf_counter() - started)

    def _ask(self, example: Example, messages: list[Any], sampling: dict[str, Any], room: int, key: list[Any]) -> Turn:
        """`room` is what the run's limits leave for this reply."""
        request = {"model": self._model, "messages": messages, **sampling}
        if example.tools:
            request |= {"tools": as_functions(example.tools), "parallel_tool_calls": True}
        kept = self._kept.get([key, request])
        if kept:
            reply, is_limited = ChatReply(**kept["reply"]), kept["is_limited"]
        else:
            reply, is_limited = self._new_reply(request, example, room)
            self._kept.add([key, request], {"reply": asdict(reply), "is_limited": is_limited})
        spent = Spent(reply.prompt_tokens, reply.output_tokens, reply.cached_tokens, reply.started, reply.seconds)
        self._spent.setdefault(repr(key), []).append(spent)
        if not is_limited:
            self._own = None
        return read_turn(reply, example, self._run)

    def _new_reply(self, request: dict[str, Any], example: Example, room: int) -> tuple[ChatReply, bool]:
        """The reply, and whether the run's limits still apply after it."""
        own = self._own
        if own:
            try:
                reply = self._endpoint.complete(request | {"max_tokens": room}, example)
            except InputError as error:
                # OpenAI may answer so when reasoning has used up the limit.
                if "max_tokens" not in str(error):
                    raise
            else:
                is_own = not own.is_ruled_out_by(reply, example)
                if is_own or not reply.was_cut:
                    return reply, is_own
        return self._endpoint.complete(request | {"max_tokens": self._run.eval.max_tokens}, example), False
