"""Reads the calls that a logged reply has in its text, in whichever model's syntax."""

import ast
import itertools
import json
import re
from collections.abc import Iterator, Sequence

from grpo_recipes.chat.calls import parse_reply
from grpo_recipes.chat.declining import tries_a_call
from grpo_recipes.chat.families import marked_syntax
from grpo_recipes.core.messages import FunctionCall, ToolSchema
from grpo_recipes.data.parsing.inline import split_thinking
from grpo_recipes.data.parsing.values import BadRow, WrittenArguments, as_call, parsed, parsed_list

# The words before the calls, and the calls as they were read.
Found = tuple[str, list[object]]

_GLAIVE_CALL = re.compile(r'\s*\{"name": "([^"]+)", "arguments": \'(.*)\'\}\s*', re.DOTALL)
_MARK = r"<[|｜][^<>\s]{1,40}[|｜]>|</?(?i:tool_?calls?|function_?calls?)>|```\w{0,12}"
_WRAPPERS = re.compile(_MARK)
_BODY = re.compile(rf"(?:^|{_MARK})[ \t]*+(?=[\[{{]|[\w.-]++\()", re.MULTILINE)
_GAP = re.compile(r"[\s;,]*")
_BODIES_TRIED = 4
_LONGEST_PYTHON = 100_000
_DECODER = json.JSONDecoder(strict=False)


def calls_in_text(text: str, tools: Sequence[ToolSchema]) -> tuple[str, list[FunctionCall]]:
    """The words before the calls, and the calls. Calls without marks are known by the names of the `tools`.

    Thinking stays with the words, unless it drafts a call or is all that the turn has.
    """
    thought, reply = split_thinking(text)
    if thought and (tries_a_call(thought, {tool["name"] for tool in tools}) or (tools and not reply.strip())):
        thought = ""
        text = reply.strip()
    found = _glaive(reply) or _marked(reply, tools) or _hermes(reply) or _by_names(reply, tools)
    if not found:
        return text, []
    words, values = found
    calls = [as_call(value, "a call") for value in values]
    written = [FunctionCall(name=call["name"], arguments=WrittenArguments(call["arguments"])) for call in calls]
    return (thought + words).strip(), written


def may_be_a_call(text: str, tools: Sequence[ToolSchema]) -> bool:
    reply = split_thinking(text)[1].strip()
    names = {tool["name"] for tool in tools}
    return bool(names) and (tries_a_call(reply, names) or reply.partition("\n")[0] in names)


def blocks(text: str, tag: str) -> Iterator[str]:
    for piece in text.split(f"<{tag}>")[1:]:
        yield piece.partition(f"</{tag}>")[0].strip()


def without_marks(text: str) -> str:
    return _WRAPPERS.sub("", text).strip()


def _glaive(reply: str) -> Found | None:
    prose, marked, call = reply.partition("<functioncall>")
    if not marked:
        return None
    quoted = _GLAIVE_CALL.fullmatch(call)
    if quoted:
        return prose, [{"name": quoted[1], "arguments": quoted[2]}]
    return prose, [call]


def _marked(reply: str, tools: Sequence[ToolSchema]) -> Found | None:
    syntax = marked_syntax(reply)
    if not syntax or parse_reply(reply).delivered:
        return None
    # Each call that could be read is now a list in tags, and each other one a broken tag.
    read = parse_reply(reply, syntax, tools)
    if not read.tagged or read.text.count("<tool_call") > read.text.count("<tool_call>[{"):
        raise BadRow(f"a call in the syntax {syntax} cannot be read")
    calls: list[object] = [{"name": call.name, "arguments": call.arguments} for call in read.calls]
    return read.text.partition("<tool_call>")[0], calls


def _hermes(reply: str) -> Found | None:
    if "<tool_call>" not in reply:
        return None
    # The JSON decides where a block ends, since a string may hold the tags. The plain split reads Python's reprs too.
    prose, *pieces = re.split(r"(?:^|(?<=</tool_call>)|(?<=\n))\s*<tool_call>", reply)
    whole = [_json_values(piece.rpartition("</tool_call>")[0]) for piece in pieces]
    if all(whole) and "<tool_call>" not in prose:
        return prose, [call for values in whole for call in values]
    calls = []
    for block in blocks(reply, "tool_call"):
        calls += _json_values(block) or _python_calls(block, []) or parsed_list(block or "?", "a <tool_call>")
    return reply.partition("<tool_call>")[0], calls


def _by_names(reply: str, tools: Sequence[ToolSchema]) -> Found | None:
    names = [tool["name"] for tool in tools if tool["name"] in reply]
    if not names:
        return None
    return _unmarked(reply, names) or _after_names(reply, names)


def _unmarked(reply: str, names: list[str]) -> Found | None:
    """JSON or Python that runs to the end of the reply."""
    for start in itertools.islice(_BODY.finditer(reply), _BODIES_TRIED):
        body = without_marks(reply[start.start() :])
        calls = _json_values(body) or _python_calls(body, names)
        if calls and all(map(is_call, calls)) and any(as_call(call, "a call")["name"] in names for call in calls):
            return without_marks(reply[: start.start()]), calls
    return None


def _after_names(reply: str, names: list[str]) -> Found | None:
    """A tool's name and then the JSON of its arguments, as GLM-4, DeepSeek, Kimi and ReAct write them."""
    name = "|".join(map(re.escape, names))
    before = r"^Action: ?|(?<=>)(?:functions\.)?|^"
    between = rf"(?::\d+)?(?:\s|{_MARK}|Action Input:){{1,12}}(?=\{{)"
    headers = list(re.finditer(rf"(?:{before})({name}){between}", reply, re.MULTILINE))
    if not headers:
        return None
    try:
        calls = [{"name": header[1], "arguments": _DECODER.raw_decode(reply, header.end())[0]} for header in headers]
    except (ValueError, RecursionError):
        raise BadRow(f"the arguments after {headers[0][1]!r} are not valid JSON") from None
    return re.split("<[|｜]", reply[: headers[0].start()])[0], [*calls]


def is_call(value: object) -> bool:
    try:
        return bool(as_call(value, "a call"))
    except BadRow:
        return False


def _json_values(text: str) -> list[object]:
    """One value after another, with lists unpacked. It is empty unless the whole text is such."""
    values: list[object] = []
    position = _after_gap(text, 0)
    try:
        while position < len(text):
            value, end = _DECODER.raw_decode(text, position)
            if isinstance(value, dict):
                value = value.get("tool_calls", value)
            values += value if isinstance(value, list) else [value]
            position = _after_gap(text, end)
    except (ValueError, RecursionError):
        return []
    return values


def _after_gap(text: str, position: int) -> int:
    return _GAP.match(text, position).end()  # type: ignore[union-attr]


def _python_calls(text: str, names: list[str]) -> list[object]:
    """ToolACE's names hold spaces, so each name is replaced while Python reads the text."""
    stand_ins = {f"tool{number}_": name for number, name in enumerate(sorted(names, key=len, reverse=True))}
    for stand_in, name in stand_ins.items():
        if not name.replace(".", "").isidentifier():
            text = text.replace(f"{name}(", f"{stand_in}(")
    if len(text) >= _LONGEST_PYTHON:
        return []
    try:
        statements = ast.parse(text).body
        values = [statement.value for statement in statements if isinstance(statement, ast.Expr)]
        nodes = [node for value in values for node in getattr(value, "elts", [value])]
        calls = [node for node in nodes if isinstance(node, ast.Call) and not node.args]
        if len(calls) < len(nodes) or len(values) < len(statements):
            return []
        return [_python_call(call, stand_ins) for call in calls]
    except (SyntaxError, ValueError, RecursionError, MemoryError, BadRow):
        return []


def _python_call(call: ast.Call, stand_ins: dict[str, str]) -> object:
    name = ast.unparse(call.func)
    arguments = {str(given.arg): _literal(given.value) for given in call.keywords}
    return {"name": stand_ins.get(name, name), "arguments": arguments}


def _literal(node: ast.expr) -> object:
    """In a list, so that a string is not taken for JSON. JSON's own words, such as true, are read too."""
    return parsed(f"[{ast.unparse(node)}]", "an argument")[0]  # type: ignore[index]
