"""The Modelfile. Ollama runs no Jinja, so its Go template is pieced together from prompts that we render."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import Message, ToolSchema
from grpo_recipes.data.chat_forms import as_functions, calling
from grpo_recipes.data.prompts import PromptRenderer, brief_tool
from grpo_recipes.data.template_probe import PROBE_CALL, PROBE_TOOL
from grpo_recipes.rewards.syntaxes import write_calls
from grpo_recipes.run.run import Run

# Ollama's own prompts and parsers, for the families whose calls are not JSON.
_BUILT_IN = {"qwen3_coder": "qwen3-coder", "glm47": "glm-4.7", "gemma4": "gemma4", "functiongemma": "functiongemma"}
_TOOLS: list[ToolSchema] = [PROBE_TOOL, PROBE_TOOL | {"name": "second_tool"}]
# Ollama's own JSON has no spaces, so these write it as Python does.
_LIST = '{{ define "list" }}[{{ range $i, $v := . }}{{ if $i }}, {{ end }}{{ json $v }}{{ end }}]{{ end }}'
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


def modelfile(file_name: str, run: Run, renderer: PromptRenderer, model_type: str, stops: Sequence[str]) -> str:
    lines = [f"FROM ./{file_name}"]
    if built_in := _BUILT_IN.get(renderer.syntax):
        name = "qwen3.5" if model_type.startswith("qwen3_5") else built_in
        lines += [f"RENDERER {name}", f"PARSER {name}"]
    else:
        try:
            lines.append(f'TEMPLATE """{_template(renderer, run.model.thinking)}"""')
        except (InputError, LookupError, ValueError):
            lines.append("# The training prompt has no form in Ollama's templates, so Ollama chooses one itself.")
    # Ollama's defaults sample, punish repeated tokens, and cut long prompts in silence.
    settings = {"temperature": 0, "repeat_penalty": 1, "num_predict": run.max_completion_tokens}
    settings["num_ctx"] = run.prompt.max_tokens + run.max_completion_tokens
    lines += [f"PARAMETER {name} {value}" for name, value in settings.items()]
    return "\n".join([*lines, *(f'PARAMETER stop "{stop}"' for stop in stops)]) + "\n"


def _template(renderer: PromptRenderer, thinks: bool) -> str:
    heads = [_head(renderer, system, tools) for system, tools in itertools.product((True, False), repeat=2)]
    head = "{{ if and .System .Tools }}%s{{ else if .System }}%s{{ else if .Tools }}%s{{ else }}%s{{ end }}"
    frames = _frames(renderer)
    before_message = "".join(
        f'{{{{ if and (eq $last "{last}") (eq .Role "{role}") }}}}{_text(frame)}{{{{ end }}}}'
        for (last, role), frame in frames.items()
        if role != "reply"
    )
    before_reply = "".join(
        f'{{{{ if eq $last "{last}" }}}}{_text(frames[last, "reply"])}{{{{ end }}}}' for last in ("user", "tool")
    )
    # From this, Ollama learns the tags that it takes off a reply.
    thinking = "{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}" * thinks
    message = before_message + thinking + "{{ .Content }}" + _calls(renderer) + "{{ $last = .Role }}"
    messages = '{{ $last := "" }}{{ range .Messages }}{{ if ne .Role "system" }}' + message + "{{ end }}{{ end }}"
    return _LIST + head % tuple(heads) + messages + before_reply


def _head(renderer: PromptRenderer, with_system: bool, with_tools: bool) -> str:
    """All that precedes the first request."""
    messages = [*[Message(role="system", content="S-MARK")] * with_system, Message(role="user", content="U-MARK")]
    head = renderer.render(Example("", messages, _TOOLS * with_tools)).partition("U-MARK")[0]

    def piece(text: str) -> str:
        return "{{ $.System }}".join(map(_text, text.split("S-MARK")))

    if not with_tools:
        return piece(head)
    forms: dict[str, list[Any]] = {
        '{"type": "function", "function": ' + _SCHEMA + "}": as_functions(_TOOLS),
        _SCHEMA: _TOOLS,
        _BRIEF: list(map(brief_tool, _TOOLS)),
    }
    for (form, tools), indent in itertools.product(forms.items(), (None, 4)):
        if json.dumps(tools[0], indent=indent) in head:
            before, between, after = _around(head, [json.dumps(tool, indent=indent) for tool in tools])
            each = "{{ range $i, $tool := .Tools }}{{ if $i }}" + piece(between) + "{{ end }}{{ with $tool.Function }}"
            return piece(before) + each + form + "{{ end }}{{ end }}" + piece(after)
    raise LookupError("the template lists its tools in a form of its own")


def _frames(renderer: PromptRenderer) -> dict[tuple[str, str], str]:
    """What stands between the text of one role and that of the next."""

    def between(*roles: str) -> list[str]:
        marks = [write_calls([PROBE_CALL], renderer.syntax) if role == "call" else f"{role}-MARK" for role in roles]
        messages = [
            calling([PROBE_CALL]) if role == "call" else Message(role=role, content=mark)
            for role, mark in zip(roles, marks, strict=True)
        ]
        return _around(renderer.render(Example("", messages)), marks)[1:]

    chat, episode = between("user", "assistant", "user"), between("user", "call", "tool", "tool")
    return {
        ("user", "assistant"): chat[0],
        ("assistant", "user"): chat[1],
        ("user", "reply"): chat[2],
        ("assistant", "tool"): episode[1],
        ("tool", "tool"): episode[2],
        ("tool", "reply"): episode[3],
        ("tool", "assistant"): between("user", "call", "tool", "assistant", "user")[2],
        ("tool", "user"): between("user", "call", "tool", "user")[2],
    }


def _calls(renderer: PromptRenderer) -> str:
    family, (opening, closing) = renderer.family, renderer.family.around_calls
    if not family.is_portable:
        raise LookupError("Ollama's general parser reads only JSON")
    before, between, after = _around(family.write("N-MARK", {}), ['"N-MARK"', "{}"])
    call = before + "{{ json .Function.Name }}" + between + _ARGUMENTS + after
    separator = "{{ if $i }}" + _text(family.between_calls) + "{{ end }}"
    each = "{{ range $i, $call := .ToolCalls }}" + separator + call + "{{ end }}"
    # Ollama's parser learns what opens a call from the unquoted text that directly follows the first `if .ToolCalls`.
    hint = "{{ if false }}{{ if .ToolCalls }}" + opening + before + "{{ end }}{{ end }}"
    return hint + '{{ if .ToolCalls }}{{ if .Content }}{{ "\\n" }}{{ end }}' + opening + each + closing + "{{ end }}"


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
