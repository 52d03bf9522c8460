"""Finds what a logged reply has between marks in its text: its thinking, and the results of its own calls."""

import re
from collections.abc import Iterator

from grpo_recipes.chat.replies import THINKING
from grpo_recipes.data.parsing.parts import Part

_THINKING = THINKING | {
    "[THINK]": "[/THINK]",
    **{f"<{tag}>": f"</{tag}>" for tag in ("thinking", "thought", "seed:think", "scratch_pad", "scratchpad")},
}
# A mark inside a call's argument is text, so the patterns step over such strings.
_ARGUMENT = r'[:=] ?"(?:[^"\\\n]|\\.)*+"'
_THINKING_MARK = re.compile(f"{_ARGUMENT}|({'|'.join(map(re.escape, [*_THINKING, *_THINKING.values()]))})")
_RESULT_TAG = r"(?:tool|function)[_-]?(?:call_)?(?:response|result|output)s?|results?|output|observation|information"
_RESULT_OPENING = re.compile(rf"{_ARGUMENT}|<(?P<tag>{_RESULT_TAG})>|(?P<other>\[TOOL_RESULTS\]|^Observation:)", re.M)
_REACT_STEP = re.compile(r"^(?=Thought:|Action:|Final Answer:)|\Z", re.MULTILINE)
# A rollout that was decoded whole has the roles' names around each result, with or without their special tokens.
_BEFORE_A_RESULT = re.compile(r"(?:<\|im_end\|>\s?)?(?:<\|im_start\|>|^|(?<=>))(?:user|tool)\s?\Z", re.MULTILINE)
_AFTER_A_RESULT = re.compile(r"\s*(?:<\|im_end\|>\s*)?(?:(?:<\|im_start\|>)?assistant\n)?")


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking with its marks, and the rest. A template may have opened the first block in the prompt."""
    thoughts: list[str] = []
    rest: list[str] = []
    start = 0
    opening = None
    for mark in _THINKING_MARK.finditer(text):
        if not opening and mark[1] in _THINKING:
            opening = mark
        elif opening and mark[1] == _THINKING[opening[1]]:
            rest.append(text[start : opening.start()])
            thoughts.append(text[opening.start() : mark.end()])
            start = mark.end()
            opening = None
        elif not opening and not thoughts and mark[1] == "</think>":
            thoughts.append(text[: mark.end()])
            start = mark.end()
    if opening and not text[start : opening.start()].strip():
        return "".join([*thoughts, text[opening.start() :]]), "".join(rest)
    return "".join(thoughts), "".join([*rest, text[start:]])


def split_results(text: str) -> Iterator[Part]:
    """The stretches of text, and between them whatever is marked as a result."""
    start = 0
    position = 0
    while True:
        mark = _RESULT_OPENING.search(text, position)
        if not mark:
            break
        position = mark.end()
        if not mark.lastgroup or _is_within_thinking(text[start : mark.start()]):
            continue
        end, position = _end_of_result(text, mark)
        yield Part("text", _BEFORE_A_RESULT.sub("", text[start : mark.start()]).strip())
        yield Part("result", text[mark.end() : end].strip())
        start = position = _AFTER_A_RESULT.match(text, position).end()  # type: ignore[union-attr]
    yield Part("text", text[start:].strip())


def _is_within_thinking(before: str) -> bool:
    return any(before.rfind(opening) > before.rfind(closing) for opening, closing in _THINKING.items())


def _end_of_result(text: str, opening: re.Match[str]) -> tuple[int, int]:
    """Where its content ends, and where the text goes on."""
    if opening[0] == "Observation:":
        return _REACT_STEP.search(text, opening.end()).span()  # type: ignore[union-attr]
    closing = f"</{opening['tag']}>" if opening["tag"] else "[/TOOL_RESULTS]"
    end = text.find(closing, opening.end())
    if end < 0:
        return len(text), len(text)
    return end, end + len(closing)
