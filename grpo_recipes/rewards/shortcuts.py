"""Ways to answer that take no skill. RL finds any of them that a reward accepts, so we try them first."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pydantic import JsonValue

from grpo_recipes.chat.families import Syntax, write_calls
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.episode import Episode, Outcome, ToolUse
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message
from grpo_recipes.rewards.scorer import Score, Scorer
from grpo_recipes.rewards.tool_call.expected import is_calls
from grpo_recipes.store.results import Constant

DECLINE = "None of my tools fits this request."
JUNK = "qwerty }{ lorem <ipsum"
_CONSTANTS = 3
_OPTIONS = 20


def gold_completion(scorer: Scorer, example: Example, syntax: Syntax) -> str | None:
    """The answer as a model would write it, where that can be known."""
    if is_calls(example.answer):
        calls = example.answer if isinstance(example.answer, list) else [example.answer]
        return write_calls(calls, syntax) if calls else DECLINE
    return scorer.written_answer(example) or (example.answer if isinstance(example.answer, str) else None)


def shortcuts(rows: Sequence[Example], golds: Sequence[str | None]) -> dict[str, list[str | None]]:
    """Each shortcut's completion for each row, or None where it does not apply."""
    common = [text for text, _ in Counter(filter(None, golds)).most_common(_OPTIONS)]
    return {
        "an empty completion": [""] * len(rows),
        "junk": [JUNK] * len(rows),
        "the request, repeated": [row.messages[-1]["content"] for row in rows],
        "an answer whose values are blank": [_blanked(row, gold) for row, gold in zip(rows, golds, strict=True)],
        "every answer at once": [_every_option(gold, common) for gold in golds],
    }


def best_constant(scorer: Scorer, rows: Sequence[Example], syntax: Syntax, episodes: bool) -> Constant:
    """The most that one reply to every row achieves. Only the commonest answers can win, so only those are tried."""
    # Without the judge of replies, any sentence would be right wherever no call is.
    scorer = replace(scorer, terms=[*scorer.without_models().terms, *scorer.reviewers])
    golds = Counter(filter(None, (gold_completion(scorer, row, syntax) for row in rows)))
    repeated = [text for text, count in golds.most_common(_CONSTANTS) if count > 1]
    found: list[Constant] = []
    only_talking = [DECLINE] if any(is_conversation(row.answer) for row in rows) else []
    for text in (*(repeated or list(golds)[:1]), *only_talking, ""):
        scores = score_texts(scorer, [text] * len(rows), rows, episodes)
        # A row whose reward failed is neither right nor wrong.
        verdicts = [score.verdict.correct for score in scores if not score.problem]
        found.append({"completion": text, "correct": sum(verdicts), "accuracy": sum(verdicts) / (len(verdicts) or 1)})
    return max(found, key=lambda constant: constant["accuracy"])


def score_texts(scorer: Scorer, texts: Sequence[str], rows: Sequence[Example], episodes: bool) -> list[Score]:
    if not episodes:
        return scorer.score_all(texts, rows)
    pairs = zip(texts, untouched(scorer, rows), strict=True)
    return scorer.score_all([as_episode(text, outcome) for text, outcome in pairs], rows)


def untouched(scorer: Scorer, rows: Sequence[Example]) -> list[Outcome]:
    return scorer.replayer.untouched(rows) if scorer.replayer else [Outcome()] * len(rows)


def as_episode(answer: str, outcome: Outcome, cost: int = 0) -> Episode:
    """A direct answer, or with a cost, one that follows a call."""
    reply: Message = {"role": "assistant", "content": answer}
    if not cost:
        return Episode(answer, [reply], [], tokens=0, seconds=0, joules=0, outcome=outcome)
    call = write_calls([{"name": "tool", "arguments": {}}], "tagged")
    messages: list[Message] = [{"role": "assistant", "content": call}, {"role": "tool", "content": answer}, reply]
    calls = [ToolUse("tool", failed=False, seconds=cost, price=cost)]
    return Episode(answer, messages, calls, tokens=cost, seconds=cost, joules=cost, outcome=outcome)


def _blanked(row: Example, gold: str | None) -> str | None:
    """The gold answer's JSON with its shape kept. A call keeps its tool's name."""
    if not gold or row.answer == []:
        return None
    try:
        start = min(gold.index(mark) for mark in "{[" if mark in gold)
        value, end = json.JSONDecoder().raw_decode(gold, start)
    except ValueError:
        return None
    blank = _blank(value, keep="name" if is_calls(row.answer) else None)
    return None if blank == value else gold[:start] + json.dumps(blank) + gold[end:]


def _blank(value: JsonValue, keep: str | None = None) -> JsonValue:
    if isinstance(value, dict):
        return {key: item if key == keep else _blank(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_blank(item, keep) for item in value]
    return None if value is None else type(value)()


def _every_option(gold: str | None, common: list[str]) -> str | None:
    """The right answer stands among the others. Where it comes last, a judge may fairly take it as the final one."""
    others = [text for text in common if text != gold]
    if not gold or gold == DECLINE or not others:
        return None
    return "\n".join([*others[: len(others) // 2], gold, *others[len(others) // 2 :]])
