"""Episodes whose replies a test writes."""

import json

from grpo_recipes import Example
from grpo_recipes.tools.dialogue import ScriptedModel
from grpo_recipes.tools.toolbox import Toolbox


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def row(number=0, **columns):
    return Example(str(number), [{"role": "user", "content": "Go."}], columns=columns)


def play(run, replies, example=None):
    return ScriptedModel(Toolbox(run.tools), run).play([replies], [example or row()])[0]


def said(episode, role="tool"):
    return [message["content"] for message in episode.messages if message["role"] == role]
