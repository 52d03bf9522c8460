"""Finds the fenced blocks of a reply."""

import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

Test = Callable[[str], object]
_MARKERS = re.compile(r"(?:[ \t]|[-*+] |\d{1,9}[.)] )*+")
_ON_ONE_LINE = re.compile(r"```(sql|json|xml|python) (?![\w-]{1,20}=\"|\{[.#\d])((?:(?!```).)++)(```)?", re.IGNORECASE)
_AT_THE_END = re.compile(r"```[\w+-]{0,20}[ \t\r]{0,20}$")
_BEFORE_PROSE = re.compile(r"^([ \t]{0,20}```) ?(?=[A-Z][a-z]++[ ,.!:]++\w)")


def fenced_blocks(text: str, language: str, wanted: Test = str.strip, in_language: Test = lambda _: False) -> list[str]:
    """The wanted blocks whose language matches the pattern, or else those that name none. The last may be left open.

    A block that names no language counts as one that does if it is `in_language`.
    """
    if "```" not in text and "~~~" not in text:
        return []
    # The parser's own rule for quotations takes quadratic time.
    if re.search(r"^> ?(?:```|~~~)", text, re.MULTILINE):
        text = re.sub(r"^> ?(?!>)", "", text, flags=re.MULTILINE)
    # Within the longer and rarer fences, three backticks may be part of the code.
    if "````" not in text and "~~~" not in text:
        text = "\n".join(_on_lines_of_their_own(line) if "```" in line else line for line in text.split("\n"))
    fences = [token for token in _parser().parse(text) if token.type == "fence" and wanted(token.content)]
    label = re.compile(rf"[\s{{.]*+(?:{language})\b", re.IGNORECASE)
    named = [token for token in fences if label.match(token.info)]
    bare = [token for token in fences if not token.info.strip()]
    chosen = named + [token for token in bare if not named or in_language(token.content)]
    return [token.content for token in sorted(chosen, key=lambda token: token.map or [])]


def _on_lines_of_their_own(line: str) -> str:
    """Models also write fences in the middle of a line, which Markdown does not allow."""
    if _ON_ONE_LINE.search(line):
        return _ON_ONE_LINE.sub(_as_block, line)
    fence = _AT_THE_END.search(line)
    if fence and not _MARKERS.fullmatch(line, 0, fence.start()):
        return f"{line[: fence.start()]}\n{fence[0]}"
    return _BEFORE_PROSE.sub("\\1\n", line)


def _as_block(found: re.Match[str]) -> str:
    language, code, closing = found.groups()
    block = f"\n```{language}\n{code}"
    return f"{block}\n```\n" if closing else block


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("zero", {"maxNesting": 8}).enable(["fence", "list"]).disable(["inline", "text_join"])
