"""The tool-calling rewards and their judge. docs/rewards.md has the table."""

from collections import Counter
from collections.abc import Collection

from grpo_recipes.chat.calls import Call, Reply, parse_reply
from grpo_recipes.chat.declining import is_prose, tries_a_call
from grpo_recipes.chat.families import Syntax, family_of
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.tool_call.expected import ExpectedCall, all_met, expected_calls


def exact_match(
    completion: str, example: Example, syntax: Syntax = "tagged", strict: bool = False, free_text: Collection[str] = ()
) -> float | None:
    verdict = judge(completion, example, syntax, strict, free_text)
    return float(verdict.correct) if verdict else None


def name_match(
    completion: str, example: Example, syntax: Syntax = "tagged", strict: bool = False, free_text: Collection[str] = ()
) -> float | None:
    """1 for the right calls and 0.5 for their names alone, whatever text surrounds them."""
    verdict = judge(completion, example, syntax, free_text=free_text)
    if not verdict:
        return None
    if not verdict.name_match:
        return 0.0
    reply = parse_reply(completion, syntax, example.tools)
    credit = 1.0 if verdict.lenient else 0.5
    return credit / 2 if strict and expected_calls(example) and not reply.delivered else credit


def call_format(
    completion: str, example: Example, syntax: Syntax = "tagged", strict: bool = False, credit_wrong_calls: bool = False
) -> float | None:
    reply, expected = _read(completion, example, syntax)
    if expected is None:
        return None
    if not expected and _declines(reply, example):
        return 1.0
    # Where no call is right, a better call is no step towards the answer.
    if not expected and not credit_wrong_calls:
        return 0.0
    if _well_formed(reply, strict):
        return 1.0
    length_penalty = min(len(reply.text), 2000) / 20000
    if reply.tagged:
        return 0.2 - length_penalty
    if reply.clean:
        return 0.1 - length_penalty
    if not reply.still_thinking and any(sign in reply.text for sign in ("<tool_call", "{", '"name"')):
        return -length_penalty
    return -0.2 - length_penalty


def partial_credit(
    completion: str,
    example: Example,
    syntax: Syntax = "tagged",
    free_text: Collection[str] = (),
    credit_wrong_calls: bool = False,
) -> float | None:
    """From 0 to 1, whatever text surrounds the calls. Missing and extra calls both dilute it."""
    reply, expected = _read(completion, example, syntax, free_text)
    if expected is None:
        return None
    if not expected:
        return float(_declines(reply, example))
    # Credit for being listed turns a near miss of the right name into another tool, in groups with no right answer.
    credited = {tool.get("name") for tool in example.tools} if credit_wrong_calls else set()
    pairs = [
        (_call_credit(made, wanted, credited), made_index, wanted_index)
        for wanted_index, wanted in enumerate(expected)
        for made_index, made in enumerate(reply.calls)
    ]
    total = 0.0
    while pairs:
        credit, made_index, wanted_index = max(pairs)
        total += credit
        pairs = [pair for pair in pairs if pair[1] != made_index and pair[2] != wanted_index]
    return total / max(len(expected), len(reply.calls))


def judge(
    completion: str, example: Example, syntax: Syntax = "tagged", strict: bool = False, free_text: Collection[str] = ()
) -> Verdict | None:
    reply, expected = _read(completion, example, syntax, free_text)
    if expected is None:
        return None
    if not expected and _declines(reply, example):
        return Verdict(correct=True, lenient=True, name_match=True)
    names = bool(expected) and Counter(call.name for call in reply.calls) == Counter(e.call.name for e in expected)
    lenient = names and all_met(expected, reply.calls)
    correct = lenient and _well_formed(reply, strict)
    return Verdict(correct, lenient, names, mistake=None if correct else _mistake(reply, example, names, lenient))


def _read(
    completion: str, example: Example, syntax: Syntax, free_text: Collection[str] = ()
) -> tuple[Reply, list[ExpectedCall] | None]:
    expected = expected_calls(example, family_of(syntax).needs_types, free_text)
    return parse_reply(completion, syntax, example.tools), expected


def _well_formed(reply: Reply, strict: bool) -> bool:
    return reply.clean and (reply.delivered or not strict)


def _attempts_a_call(reply: Reply, example: Example) -> bool:
    return tries_a_call(reply.text, {tool.get("name") for tool in example.tools})


def _declines(reply: Reply, example: Example) -> bool:
    # Prose may quote an object that has a name; only one with arguments is a call in disguise.
    disguised = any(call.arguments for call in reply.calls)
    return not (disguised or reply.still_thinking or _attempts_a_call(reply, example)) and is_prose(reply.text)


def _call_credit(made: Call, wanted: ExpectedCall, credited: set[str]) -> float:
    """Half for the name and half for the arguments. A wrong name that is `credited` earns a little."""
    keys = wanted.arguments_of(made)
    count = max(len(keys), len(made.values))
    texts = {str(value) for value in made.arguments.values()}

    def argument_credit(key: str) -> float:
        if keys[key]:
            return 1.0
        # A right key or a right value earns something alone, or leaving the arguments out would be the safest reply.
        return 0.25 * (key in made.values) + 0.4 * (str(wanted.call.arguments.get(key)) in texts)

    earned = sum(map(argument_credit, keys)) / max(count, 1)
    if made.name == wanted.call.name:
        return 0.5 + 0.5 * (earned if count else 1.0)
    # This stays below any call with the right name.
    return 0.1 * (made.name in credited) + 0.35 * earned


def _mistake(reply: Reply, example: Example, names: bool, lenient: bool) -> str:
    if lenient:
        return "format"
    attempted = _attempts_a_call(reply, example) and not reply.still_thinking
    if example.answer == []:
        return "needless_call" if attempted or reply.calls else "no_reply"
    if not reply.calls:
        return "malformed" if attempted else "no_call"
    return "wrong_arguments" if names else "wrong_tool"
