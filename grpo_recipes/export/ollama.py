"""The Modelfile. Ollama runs no Jinja, so its Go template is pieced together from prompts that we render."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.forms import as_functions, calling
from grpo_recipes.chat.prompts import PromptRenderer, brief_tool
from grpo_recipes.chat.template_probe import PROBE_CALL, PROBE_TOOL
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message, ToolSchema
from grpo_recipes.run.run import Run

# Ollama has these renderers think unless each request forbids it. For a model that was trained without, this parser
# has no thinking, and the prompt comes from our template.
_PARSER_WITHOUT_THINKING = {"qwen3.5": "qwen3-coder", "glm-4.7": "glm-ocr"}
_TOOLS: list[ToolSchema] = [PROBE_TOOL, PROBE_TOOL | {"name": "second_tool"}]
# Ollama's own JSON has no spaces, so these write it as Python does.
_LIST = '{{ define "list" }}[{{ range $i, $v := . }}{{ if $i }}, {{ end }}{{ json $v }}{{ end }}]{{ end }}'
_PYTHON_LIST = _LIST.replace('"list"', '"python_list"').replace(
    "{{ json $v }}", """{{ if eq (printf "%T" $v) "string" }}'{{ $v }}'{{ else }}{{ json $v }}{{ end }}"""
)
_NEXT = '{{ $comma }}{{ $comma = ", " }}'
_PROPERTY = (
    '{{ "{" }}{{ $comma := "" }}'
    '{{ with $p.Type }}NEXT"type": {{ json . }}{{ end }}'
    '{{ with $p.Items }}NEXT"items": {{ json . }}{{ end }}'
    '{{ with $p.Description }}NEXT"description": {{ printf "%q" . }}{{ end }}'
    '{{ with $p.Enum }}NEXT"enum": {{ template "list" . }}{{ end }}'
    '{{ with $p.Properties }}NEXT"properties": {{ json . }}{{ end }}'
    '{{ with $p.AnyOf }}NEXT"anyOf": {{ json . }}{{ end }}}'
).replace("NEXT", _NEXT)
_EACH = '{{ $comma := "" }}{{ range $name, $p := .Parameters.Properties }}' + _NEXT + "{{ json $name }}"
_TOOL = '{"name": {{ json .Name }}, "description": {{ printf "%q" .Description }}, "parameters": '
_BRIEF = _TOOL + "[" + _EACH + "{{ end }}]}"
_SCHEMA = (
    _TOOL + '{"type": "object", "properties": {{ "{" }}' + _EACH + ": {{ if true }}" + _PROPERTY + "{{ end }}{{ end }}}"
    '{{ with .Parameters.Required }}, "required": {{ template "list" . }}{{ end }}}}'
)
_ARGUMENTS = (
    '{{ "{" }}{{ $comma := "" }}{{ range $key, $value := .Function.Arguments }}'
    + _NEXT
    + "{{ json $key }}: {{ json $value }}{{ end }}}"
)
_LAST_REQUEST = (
    '{{ $request := 0 }}{{ range $place, $_ := .Messages }}{{ if eq .Role "user" }}{{ $request = $place }}'
    "{{ end }}{{ end }}"
)
# In the syntaxes that have a tag for each argument, text has no quotes.
_BARE_VALUE = '{{ if eq (printf "%T" $value) "string" }}{{ $value }}{{ else }}{{ json $value }}{{ end }}'
_Frames = dict[tuple[str, str], str]


def modelfile(file_name: str, run: Run, renderer: PromptRenderer, model_type: str, stops: Sequence[str]) -> str:
    lines = [f"FROM ./{file_name}", *_prompt_and_parser(renderer, model_type, run.model.thinking)]
    # Ollama's defaults sample, punish repeated tokens, and cut long prompts in silence.
    settings = {"temperature": 0, "repeat_penalty": 1, "num_predict": run.max_completion_tokens}
    settings["num_ctx"] = run.prompt.max_tokens + run.max_completion_tokens
    lines += [f"PARAMETER {name} {value}" for name, value in settings.items()]
    return "\n".join([*lines, *(f'PARAMETER stop "{stop}"' for stop in stops)]) + "\n"


def _prompt_and_parser(renderer: PromptRenderer, model_type: str, thinks: bool) -> list[str]:
    built_in = renderer.family.ollama_renderer
    if built_in and model_type.startswith("qwen3_5"):
        built_in = "qwen3.5"
    if built_in == "gemma4" and not thinks:
        # The larger models' prompts end with an empty block of thinking.
        prompt = renderer.render(Example("", [Message(role="user", content="U-MARK")]))
        size = "gemma4-large" if prompt.endswith("<channel|>") else "gemma4"
        return [f"RENDERER {size}", "PARSER gemma4-no-thinking"]
    parser = None if thinks else _PARSER_WITHOUT_THINKING.get(built_in or "")
    if built_in and not parser:
        return [f"RENDERER {built_in}", f"PARSER {built_in}"]
    try:
        calls = _tagged_calls(renderer) if parser else _json_calls(renderer)
        template = f'TEMPLATE """{_template(renderer, calls, thinks)}"""'
    except (InputError, LookupError, ValueError):
        return ["# The training prompt has no form in Ollama's templates, so Ollama chooses one itself."]
    return [template, f"PARSER {parser}"] if parser else [template]


def _template(renderer: PromptRenderer, calls: str, thinks: bool) -> str:
    heads = [_head(renderer, system, tools) for system, tools in itertools.product((True, False), repeat=2)]
    head = "{{ if and .System .Tools }}%s{{ else if .System }}%s{{ else if .Tools }}%s{{ else }}%s{{ end }}"
    frames, since_request = _frames(renderer)
    before_message = _before_message(frames)
    if not thinks:
        # Some templates put an empty block of thinking into the replies since the last request.
        recent = _before_message(frames | since_request)
        before_message = "{{ if gt $place $request }}" + recent + "{{ else }}" + before_message + "{{ end }}"
    before_reply = "".join(
        f'{{{{ if eq $last "{last}" }}}}{_text(frames[last, "reply"])}{{{{ end }}}}' for last in ("user", "tool")
    )
    # From this, Ollama learns the tags that it takes off a reply.
    thinking = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}" if thinks else ""
    message = before_message + thinking + "{{ .Content }}" + calls + "{{ $last = .Role }}"
    each = '{{ $last := "" }}{{ range $place, $_ := .Messages }}{{ if ne .Role "system" }}'
    return (
        _LIST
        + _PYTHON_LIST
        + head % tuple(heads)
        + _LAST_REQUEST
        + each
        + message
        + "{{ end }}{{ end }}"
        + before_reply
    )


def _before_message(frames: _Frames) -> str:
    return "".join(
        f'{{{{ if and (eq $last "{last}") (eq .Role "{role}") }}}}{_text(frame)}{{{{ end }}}}'
        for (last, role), frame in frames.items()
        if role != "reply"
    )


def _head(renderer: PromptRenderer, with_system: bool, with_tools: bool) -> str:
    """All that precedes the first request."""
    messages = [Message(role="user", content="U-MARK")]
    if with_system:
        messages.insert(0, Message(role="system", content="S-MARK"))
    head = renderer.render(Example("", messages, _TOOLS if with_tools else [])).partition("U-MARK")[0]

    def piece(text: str) -> str:
        return "{{ $.System }}".join(map(_text, text.split("S-MARK")))

    if not with_tools:
        return piece(head)
    forms: dict[str, list[Any]] = {
        '{"type": "function", "function": ' + _SCHEMA + "}": as_functions(_TOOLS),
        _SCHEMA: _TOOLS,
        _BRIEF: list(map(brief_tool, _TOOLS)),
    }
    writers: list[Callable[[Any], str]] = [json.dumps, functools.partial(json.dumps, indent=4), repr]
    for (form, tools), write in itertools.product(forms.items(), writers):
        if write(tools[0]) in head:
            before, between, after = _around(head, list(map(write, tools)))
            if write is repr:
                form = _as_python(form)
            each = "{{ range $i, $tool := .Tools }}{{ if $i }}" + piece(between) + "{{ end }}{{ with $tool.Function }}"
            return piece(before) + each + form + "{{ end }}{{ end }}" + piece(after)
    raise LookupError("the template lists its tools in a form of its own")


def _as_python(form: str) -> str:
    """SmolLM3's template prints a tool as Python does, in single quotes."""
    form = re.sub(r'"(\w+)"(?=[:,])', r"'\1'", form).replace('template "list"', 'template "python_list"')
    form = form.replace("'type': {{ json . }}", "'type': '{{ . }}'")
    return re.sub(r'\{\{ (?:printf "%q" (\S+)|json (\.Name|\$name)) \}\}', r"'{{ \1\2 }}'", form)


def _frames(renderer: PromptRenderer) -> tuple[_Frames, _Frames]:
    """What stands between the text of one role and that of the next, and what does so after the last request."""

    def between(*roles: str) -> list[str]:
        marks = [write_calls([PROBE_CALL], renderer.syntax) if role == "call" else f"{role}-MARK" for role in roles]
        messages = [
            calling([PROBE_CALL]) if role == "call" else Message(role=role, content=mark)
            for role, mark in zip(roles, marks, strict=True)
        ]
        return _around(renderer.render(Example("", messages)), marks)[1:]

    chat = between("user", "assistant", "user")
    episode = between("user", "call", "tool", "tool")
    frames = {
        ("user", "assistant"): chat[0],
        ("assistant", "user"): chat[1],
        ("user", "reply"): chat[2],
        ("assistant", "tool"): episode[1],
        ("tool", "tool"): episode[2],
        ("tool", "reply"): episode[3],
        ("tool", "assistant"): between("user", "call", "tool", "assistant", "user")[2],
        ("tool", "user"): between("user", "call", "tool", "user")[2],
    }
    recent = between("user", "call", "tool", "call", "tool")
    return frames, {("user", "assistant"): recent[0], ("tool", "assistant"): recent[2]}


def _json_calls(renderer: PromptRenderer) -> str:
    family = renderer.family
    opening, closing = family.around_calls
    if not family.is_portable:
        raise LookupError("Ollama's general parser reads only JSON")
    before, between, after = family.around_json()
    call = before + "{{ json .Function.Name }}" + between + _ARGUMENTS + after
    separator = "{{ if $i }}" + _text(family.between_calls) + "{{ end }}"
    each = "{{ range $i, $call := .ToolCalls }}" + separator + call + "{{ end }}"
    # Ollama's parser learns what opens a call from the unquoted text that directly follows the first `if .ToolCalls`.
    hint = "{{ if false }}{{ if .ToolCalls }}" + opening + before + "{{ end }}{{ end }}"
    return hint + '{{ if .ToolCalls }}{{ if .Content }}{{ "\\n" }}{{ end }}' + opening + each + closing + "{{ end }}"


def _tagged_calls(renderer: PromptRenderer) -> str:
    write = renderer.family.write
    opening, closing = _around(write("N-MARK", {}), ["N-MARK"])
    _, first, between, last = _around(write("N-MARK", {"K-MARK": "V-MARK"}), ["N-MARK", "K-MARK", "V-MARK"])
    argument = _text(first) + "{{ $key }}" + _text(between) + _BARE_VALUE + _text(last.removesuffix(closing))
    arguments = "{{ range $key, $value := .Function.Arguments }}" + argument + "{{ end }}"
    call = _text(opening) + "{{ .Function.Name }}" + arguments + _text(closing)
    separator = "{{ if $i }}" + _text(renderer.family.between_calls) + "{{ end }}"
    return "{{ range $i, $call := .ToolCalls }}" + separator + call + "{{ end }}"


def _around(text: str, marks: Sequence[str]) -> list[str]:
    pieces = []
    for mark in marks:
        piece, text = text.split(mark, 1)
        pieces.append(piece)
    return [*pieces, text]


def _text(text: str) -> str:
    """As a string of Go's, so that it can end neither an action nor the Modelfile's quotes."""
    escaped = "\\u0022".join(json.dumps(part, ensure_ascii=False)[1:-1] for part in text.split('"'))
    return f'{{{{ "{escaped}" }}}}' if text else ""
