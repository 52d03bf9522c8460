"""The one rendering of prompts, and the one decoding of completions, for training and evaluation."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpo_recipes.chat.empty_thinking import keeping_empty_thinking
from grpo_recipes.chat.families import family_of, write_calls
from grpo_recipes.chat.forms import as_functions, as_plain_text, calling, with_call_ids
from grpo_recipes.chat.replies import THINKING
from grpo_recipes.chat.template_probe import PROBE_CALL, TEMPLATE_ERRORS, probe_template
from grpo_recipes.config.schema import Settings
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import Example
from grpo_recipes.core.messages import FunctionCall, JsonObject, Message, ToolSchema
from grpo_recipes.core.tool_schema import names_in

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOOLS = "You can call these tools:\n<tools>\n{tools}\n</tools>\n"
# Only for a model whose template teaches no calls. With a placeholder in place of this example, SmolLM2-135M tried a
# call in 2 of 32 answers, and with it in 12. GRPO has nothing to reinforce in a model that tries none.
_EXAMPLE = "Example:\nuser\nOpen the red door.\nassistant\n"
_EXAMPLE_CALL: FunctionCall = {"name": "open_door", "arguments": {"color": "red"}}
_ONE_CALL = "Reply with exactly one tool call and no other text.\n"
_ANY_CALLS = (
    "Reply with one block for each call that is needed, and no other text. If no tool fits, reply in plain words.\n"
)
_CONVERSATION = (
    "To use tools, reply with their calls alone, and you get the results. "
    "When no further call is needed, reply in plain words.\n"
)
# Shown a whole episode, small models go on to write the tool's result themselves.
_EPISODE = "To use a tool, reply with its call alone, and you get its result. Then give the answer in plain words.\n"
# SmolLM3's template takes these as commands wherever they stand in the system text.
_TEMPLATE_COMMANDS = re.compile(r"/(?=think|no_think|system_override)")
_HIDES_TOOLS = "/system_override"
# Inside a control token's text, this invisible character makes it plain text again.
JOINER = "\u2060"
# These are ours to write, or a person's to mention, even where the tokenizer calls them special.
_MARKUP = re.compile(r"</?(?:tool_call|tool_response|tools|think)>|\[TOOL_CALLS\]|<\|python_tag\|>")
_PLAIN_SCHEMAS = Path(__file__).with_name("plain_schemas.jinja")
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")


def tools_text(settings: Settings, examples: Sequence[Example]) -> str:
    """One text for the whole dataset, so that it gives away nothing of a row's answer."""
    if settings.prompt.tools_text:
        return settings.prompt.tools_text
    return _TOOLS + _rule(settings, examples) + _EXAMPLE + write_calls([_EXAMPLE_CALL], settings.reward.call_syntax)


def _rule(settings: Settings, examples: Sequence[Example]) -> str:
    if settings.tools.use:
        return _EPISODE
    rows = [row for row in examples if row.tools]
    if all(map(_has_single_calls, rows)) and not settings.augment.decline:
        return _ONE_CALL
    if any(message["role"] == "tool" for row in rows for message in row.messages):
        return _CONVERSATION
    return _ANY_CALLS


def _has_single_calls(row: Example) -> bool:
    """The earlier turns count too, or the prompt would demand what its own conversation does not do."""
    earlier = [message.get("tool_calls", []) for message in row.messages if message["role"] == "assistant"]
    return all(isinstance(calls, list) and len(calls) == 1 for calls in [*earlier, row.answer])


class PromptRenderer:
    """Leaves the tools and earlier calls to the model's template, or writes them into the messages itself."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", settings: Settings, tools_text: str) -> None:
        self._tokenizer = tokenizer
        self.tools_text = tools_text
        self.syntax = settings.reward.call_syntax
        self.family = family_of(self.syntax)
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
        self._initials = {token[0] for token in self.control_tokens}
        self.traits = probe_template(self._apply)
        self.lists_tools = not (settings.prompt.tool_style == "native" and self.traits.shows_tools)
        self.writes_calls = self.family.is_portable and (self.lists_tools or self.traits.syntax != self.syntax)
        if settings.prompt.plain_schemas and not self.lists_tools and not self.traits.shows_references:
            self.template = _PLAIN_SCHEMAS.read_text(encoding="utf-8").rstrip() + self.template
        if settings.prompt.keep_empty_thinking and settings.tools.use:
            self.template = keeping_empty_thinking(self.template, self._apply)

    def render(self, example: Example) -> str:
        messages = self._for_template(example.messages)
        system = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
        if example.tools and self.lists_tools:
            listing = self._as_text(self.listing(example.tools))
            system.append(self.tools_text.replace("{tools}", _escape_template_commands(listing)))
        elif example.tools and self.writes_calls and any(_HIDES_TOOLS in text for text in system):
            raise InputError(
                f"The example {example.id} has {_HIDES_TOOLS} in its system text, with which SmolLM3's template shows "
                "no tools. Remove it, or set prompt.tool_style=schema."
            )
        if system and (self.traits.shows_system or not messages):
            messages.insert(0, {"role": "system", "content": "\n\n".join(system)})
        elif system:
            messages[0] = {**messages[0], "content": "\n\n".join([*system, messages[0]["content"]])}
        tools = [] if self.lists_tools else as_functions(self._as_text(example.tools))
        try:
            return self._apply(messages, tools or None)
        except TEMPLATE_ERRORS as error:
            fix = "" if self.lists_tools else " With prompt.tool_style=schema, it sees less of the tools and calls."
            cause = first_line(error).rstrip(".")
            raise InputError(f"The chat template refuses the example {example.id}: {cause}.{fix}") from error

    def listing(self, tools: Sequence[ToolSchema]) -> str:
        listed = map(brief_tool, tools) if self.brief else tools
        return "\n".join(json.dumps(tool, ensure_ascii=False) for tool in listed)

    def render_reply(self, message: Message) -> str:
        """An assistant's message as the model would write it, without its end of turn."""
        text = as_plain_text([self._as_text(message)], self.syntax, self.traits.respells)[0]["content"]
        if text.startswith(tuple(THINKING)):
            return text
        return (self.family.before_words if message["content"] else self.family.before_calls) + text

    def encode_results(self, results: Sequence[Message], stop_ids: Sequence[int]) -> list[int]:
        """The tokens from the end of the model's reply to the start of its next, with the tools' results between.

        In place of results there may be one message of the user's.
        """
        if not self.writes_calls and results[0]["role"] == "tool":
            return self._results_by_template(results, stop_ids)
        return self._results_as_text(results, stop_ids)

    def _results_by_template(self, results: Sequence[Message], stop_ids: Sequence[int]) -> list[int]:
        calls = [PROBE_CALL | {"name": result.get("name") or PROBE_CALL["name"]} for result in results]
        # Only Gemma looks up a result's own call, and Llama refuses more than one.
        made = calling(calls if self.family.after_calls else calls[:1])
        text = self._apply(self._for_template([{"role": "user", "content": "?"}, made, *results]))
        tokens = self._tokenizer.encode(text.partition("A-MARK")[2], add_special_tokens=False)
        end_of_call = next((place + 1 for place, token in enumerate(tokens) if token in stop_ids), 0)
        return tokens[end_of_call:]

    def _results_as_text(self, results: Sequence[Message], stop_ids: Sequence[int]) -> list[int]:
        turns: list[Message] = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "A-MARK"}]
        turns += [Message(role=result["role"], content="T-MARK") for result in results]
        frame = self._apply(as_plain_text(turns, self.syntax)).partition("A-MARK")[2].split("T-MARK")
        tokens = []
        for part, result in zip(frame, [*(result["content"] for result in results), ""], strict=True):
            tokens += self._tokenizer.encode(part, add_special_tokens=False)
            # A result that spells a special token stays text, and cannot end its turn or open another.
            tokens += self._tokenizer.encode(result, add_special_tokens=False, split_special_tokens=True)
        # The model has written its end of turn itself.
        return tokens[1:] if tokens[0] in stop_ids else tokens

    def _for_template(self, messages: Sequence[Message]) -> list[Message]:
        return self._as_text(as_plain_text(messages, self.syntax) if self.writes_calls else with_call_ids(messages))

    def _as_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._as_text(item) for item in value]
        if isinstance(value, str) and not self._initials.isdisjoint(value):
            for token in self.control_tokens:
                value = value.replace(token, as_plain_token(token))
        return value

    def _apply(self, messages: list[Message], tools: list[Any] | None = None) -> str:
        return self._tokenizer.apply_chat_template(
            messages, tools, chat_template=self.template, tokenize=False, add_generation_prompt=True, **self.variables
        )


def as_plain_token(token: str) -> str:
    return token[0] + JOINER + token[1:]


def with_observation(example: Example, observation: str | None) -> Example:
    """As in TRL, an environment's first observation continues the last message."""
    if not observation:
        return example
    last = example.messages[-1]
    return replace(example, messages=[*example.messages[:-1], last | {"content": last["content"] + observation}])


def brief_tool(tool: ToolSchema) -> JsonObject:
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
    return opened_thinking(prompt) + text


def opened_thinking(prompt: str) -> str:
    """Some templates open the thinking block themselves."""
    return next(filter(prompt.rstrip().endswith, THINKING), "")
