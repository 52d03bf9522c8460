"""The one rendering of prompts, and the one decoding of completions, for training and evaluation."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from grpo_recipes.config.schema import Settings
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, JsonObject, Message, ToolSchema
from grpo_recipes.data.parsing.tools import names_in
from grpo_recipes.rewards.syntaxes import Syntax, write_calls

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOOLS = "You can call these tools:\n<tools>\n{tools}\n</tools>\n"
# Small models copy a placeholder such as "tool_name" and never recover; a worked example they generalise from.
_EXAMPLE = "Example:\nuser\nOpen the red door.\nassistant\n"
_EXAMPLE_CALL: FunctionCall = {"name": "open_door", "arguments": {"color": "red"}}
_ONE_CALL = "Reply with exactly one tool call and no other text.\n"
_ANY_CALLS = (
    "Reply with one block for each call that is needed, and no other text. If no tool fits, reply in plain words.\n"
)
# Shown a whole episode, small models go on to write the tool's result themselves.
_EPISODE = "To use a tool, reply with its call alone, and you get its result. Then give the answer in plain words.\n"
# SmolLM3's template takes these as commands wherever they stand in the system text.
_TEMPLATE_COMMANDS = re.compile(r"/(?=think|no_think|system_override)")
# Inside a control token's text, this invisible character makes it plain text again.
JOINER = "\u2060"
# These are ours to write, or a person's to mention, even where the tokenizer calls them special.
_MARKUP = re.compile(r"</?(?:tool_call|tool_response|tools|think)>|\[TOOL_CALLS\]|<\|python_tag\|>")
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def tools_text(settings: Settings, examples: Sequence[Example]) -> str:
    """One text for the whole dataset, so that it gives away nothing of a row's answer."""
    one_call = all(isinstance(row.answer, list) and len(row.answer) == 1 for row in examples if row.tools)
    one_call = one_call and not settings.augment.decline
    rule = _EPISODE if settings.tools.use else _ONE_CALL if one_call else _ANY_CALLS
    example = _EXAMPLE + write_calls([_EXAMPLE_CALL], settings.reward.call_syntax)
    return settings.prompt.tools_text or _TOOLS + rule + example


class PromptRenderer:
    """Writes the tools into the system message itself, since many templates ignore `tools=`."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", settings: Settings, tools_text: str) -> None:
        self._tokenizer = tokenizer
        self.tools_text = tools_text
        self.syntax = settings.reward.call_syntax
        self.brief = settings.prompt.tool_style == "brief"
        # transformers passes no function to a template, so the date goes into its text.
        self.template = _TODAY.sub(
            lambda call: json.dumps(settings.prompt.date.strftime(call[2])), tokenizer.get_chat_template()
        )
        self.variables = {
            "enable_thinking": settings.model.thinking,
            **(settings.trainer.get("chat_template_kwargs") or {}),
        }
        special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        self.control_tokens = [token for token in special if len(token) > 1 and not _MARKUP.fullmatch(token)]
        self.shows_system = self._template_shows_system()

    def render(self, example: Example) -> str:
        messages = _as_plain_text(example.messages, self.syntax)
        messages = [{**message, "content": self._as_text(message["content"])} for message in messages]
        system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        if example.tools:
            tools = map(_brief, example.tools) if self.brief else example.tools
            listing = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
            system.append(self.tools_text.replace("{tools}", _escape_template_commands(self._as_text(listing))))
        if system and (self.shows_system or not messages):
            messages.insert(0, {"role": "system", "content": "\n\n".join(system)})
        elif system:
            messages[0] = {**messages[0], "content": "\n\n".join([*system, messages[0]["content"]])}
        try:
            return self._apply(messages)
        except TemplateError as error:
            raise InputError(f"The chat template refuses the example {example.id}: {first_line(error)}") from error

    def render_reply(self, message: Message) -> str:
        """An assistant's message as the model would write it, without its end of turn."""
        return self._as_text(_as_plain_text([message], self.syntax)[0]["content"])

    def encode_results(self, results: Sequence[str], stop_ids: Sequence[int]) -> list[int]:
        """The tokens from the end of the model's reply to the start of its next, with the tools' results between."""
        turns: list[Message] = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "A-MARK"}]
        turns += [Message(role="tool", content="T-MARK")] * len(results)
        frame = self._apply(_as_plain_text(turns, self.syntax)).partition("A-MARK")[2].split("T-MARK")
        tokens: list[int] = []
        for part, result in zip(frame, [*results, ""], strict=True):
            tokens += self._tokenizer.encode(part, add_special_tokens=False)
            # A result that spells a special token stays text, and cannot end its turn or open another.
            tokens += self._tokenizer.encode(result, add_special_tokens=False, split_special_tokens=True)
        # The model has written its end of turn itself.
        return tokens[1:] if tokens[0] in stop_ids else tokens

    def _as_text(self, text: str) -> str:
        for token in self.control_tokens:
            text = text.replace(token, token[0] + JOINER + token[1:])
        return text

    def _apply(self, messages: list[Message]) -> str:
        return self._tokenizer.apply_chat_template(
            messages, chat_template=self.template, tokenize=False, add_generation_prompt=True, **self.variables
        )

    def _template_shows_system(self) -> bool:
        try:
            return "S-MARK" in self._apply([{"role": "system", "content": "S-MARK"}, {"role": "user", "content": "?"}])
        except TemplateError:
            return False


def _as_plain_text(messages: Sequence[Message], syntax: Syntax) -> list[Message]:
    """Writes earlier calls and their results into the text, since many templates drop both."""
    plain: list[Message] = []
    for previous, message in zip([None, *messages], messages, strict=False):
        role, text = message["role"], message["content"]
        if calls := [call.get("function", call) for call in message.get("tool_calls") or ()]:
            plain.append({"role": role, "content": f"{text}\n{write_calls(calls, syntax)}".lstrip()})
        elif role != "tool":
            plain.append(message)
        elif previous and previous["role"] == "tool":
            plain[-1]["content"] += f"\n<tool_response>\n{text}\n</tool_response>"
        else:
            plain.append({"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>"})
    return plain


def _brief(tool: ToolSchema) -> JsonObject:
    names = names_in((tool.get("parameters") or {}).get("properties"))
    return {"name": tool["name"], "description": tool.get("description", ""), "parameters": names}


def _escape_template_commands(listing: str) -> str:
    return _TEMPLATE_COMMANDS.sub(r"\\u002f", listing)


def encode_prompts(tokenizer: "PreTrainedTokenizerBase", prompts: Sequence[str]) -> list[list[int]]:
    # The template has written any start token already.
    return tokenizer(list(prompts), add_special_tokens=False)["input_ids"]


def decode_completion(
    tokenizer: "PreTrainedTokenizerBase", prompt: str, token_ids: Sequence[int], stop_ids: Sequence[int]
) -> str:
    """Drops only the stop token: for some tokenizers the call tags are special tokens too."""
    text = tokenizer.decode(token_ids[:-1] if token_ids and token_ids[-1] in stop_ids else token_ids)
    # Some templates open the thinking block themselves.
    return f"<think>{text}" if prompt.rstrip().endswith("<think>") else text
