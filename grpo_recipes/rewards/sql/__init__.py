"""`reward=sql`: the query must give the same rows as the gold one."""

import re
from dataclasses import dataclass

from pydantic import PositiveFloat

from grpo_recipes.chat.markdown import fenced_blocks
from grpo_recipes.chat.replies import after_thinking, gold
from grpo_recipes.core.errors import ServiceError
from grpo_recipes.core.example import Example
from grpo_recipes.core.verdict import Verdict
from grpo_recipes.rewards.bounded.pool import LimitExceeded, call

_STATEMENT = (
    r"(?:SELECT\b|WITH\s{1,9}(?:RECURSIVE\b|\w{1,99}\s{0,9}(?:AS\b|\())|(?:INSERT|REPLACE)\s{1,9}(?:INTO|OR)\b"
    r"|DELETE\s{1,9}FROM\b|UPDATE\s{1,9}\S{1,99}\s{1,9}SET\b|(?:DROP|CREATE|ALTER)\s{1,9}(?:TABLE|VIEW|TEMP)\b"
    r"|ATTACH\b|PRAGMA\b)"
)
_PROSE = r"select (?:all )?(?:the|those|these|each|every|only|which) [a-z]|[^\n]{0,300}(?::|[a-z]\.)[ \t\r]{0,9}$"
_QUERY = re.compile(r"(?:\s|--[^\n]*+|/\*.*?\*/|\()*+(?:SELECT|WITH|VALUES)\b", re.IGNORECASE | re.DOTALL)
_LANGUAGES = r"\w{0,9}sql\w{0,9}"
_STARTS = (
    re.compile(rf"^[ \t]{{0,20}}(?!{_PROSE})({_STATEMENT})", re.IGNORECASE | re.MULTILINE),
    re.compile(rf"\b({_STATEMENT})"),
    re.compile(rf"[:`] ?({_STATEMENT})", re.IGNORECASE),
)
# Quotes and comments run to the end where they are left open, so nothing is scanned twice.
_TOKEN = re.compile(r"""'[^']*+'?|"[^"]*+"?|--[^\n]*+|/\*.*?(?:\*/|\Z)|\n[ \t\r]*+\n|[;`]""", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Sql:
    seconds: PositiveFloat = 5

    def __call__(self, completion: str, example: Example) -> Verdict | None:
        answer = gold(example, "sql")
        if not answer:
            return None
        query = find_query(completion)
        if not query:
            return Verdict(False, mistake="no_query")
        database = answer.get("file"), answer.get("ddl")
        try:
            found = call("sql", "compare", *database, answer["sql"], query, seconds=self.seconds)
        except LimitExceeded:
            return Verdict(False, mistake="out_of_time_or_memory")
        if "gold_error" in found:
            raise ServiceError(
                f"The gold query of the example {example.id} fails ({found['gold_error']}): {database[0]}"
            )
        if "error" in found:
            return Verdict(False, mistake="query_fails")
        if "constant" in found:
            return Verdict(False, mistake="reads_no_table")
        if found["same"]:
            return Verdict(True)
        return Verdict(False, mistake="wrong_rows", credit=0.1 + 0.4 * found["overlap"])

    def write_answer(self, example: Example) -> str | None:
        answer = gold(example, "sql")
        return f"```sql\n{answer['sql']}\n```" if answer else None


def find_query(completion: str) -> str | None:
    text = after_thinking(completion) or ""
    # A later block may show the result, or an index.
    blocks = fenced_blocks(text, _LANGUAGES, _QUERY.match) or fenced_blocks(text, _LANGUAGES)
    if blocks:
        return blocks[-1].strip()
    start = next(filter(None, (pattern.search(text) for pattern in _STARTS)), None)
    if not start:
        return None
    ends = (";", "`") if text[: start.start(1)].endswith("`") else (";",)
    text = text[start.start(1) :]
    for token in _TOKEN.finditer(text):
        if token[0] in ends or token[0][0] == "\n":
            # Prose may follow. A second statement stays, and makes the query fail.
            return text if _STARTS[0].match(text[token.end() :].lstrip()) else text[: token.start()]
    return text
