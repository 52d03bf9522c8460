"""Settles what depends on the model's chat template: the syntax of its calls, and who lists the tools."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.chat.families import Syntax, family_of
from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.run.run import Run


def settle_style(run: Run, tokenizer: Any) -> Run:
    """The stored config then has no `auto` for these and holds the template's text, so that it needs nothing else."""
    traits = PromptRenderer(tokenizer, run, "").traits
    settings = run.to_settings()
    syntax = run.reward.call_syntax
    if syntax == "auto":
        syntax = traits.syntax or "hermes"
    if run.prompt.tool_style == "auto":
        knows_tools = traits.shows_tools and traits.asks_for == syntax and not run.prompt.tools_text
        settings["prompt"]["tool_style"] = "native" if knows_tools else "schema"
    if run.model.chat_template:
        settings["model"]["chat_template"] = tokenizer.chat_template
    return with_syntax(Run.from_settings(settings), syntax)


def with_syntax(run: Run, syntax: Syntax) -> Run:
    settings = run.to_settings()
    for section in filter(None, (*settings["reward"]["terms"].values(), settings["reward"]["judge"])):
        if section.get("syntax") == run.reward.call_syntax:
            section["syntax"] = syntax
    settings["reward"]["call_syntax"] = syntax
    return Run.from_settings(settings)


def check_style(run: Run, tokenizer: Any) -> Iterator[Finding]:
    traits = PromptRenderer(tokenizer, run, "").traits
    syntax = run.reward.call_syntax
    if run.prompt.tool_style == "native" and not traits.shows_tools:
        yield Finding("prompt.tool_style=native: the chat template ignores tools. Use schema, or model.chat_template.")
    elif run.prompt.tool_style == "native" and run.prompt.tools_text:
        yield Finding("prompt.tools_text would go unused with prompt.tool_style=native. Leave one of them out.")
    if not family_of(syntax).is_portable and traits.syntax != syntax:
        yield Finding(
            f"reward.call_syntax={syntax}: the chat template does not write calls in that syntax. Set "
            "model.chat_template to one that does, or use reward.call_syntax=auto."
        )
    elif traits.syntax and family_of(traits.syntax).translate != family_of(syntax).translate:
        yield warning(
            f"The model knows the call syntax {traits.syntax}, and is asked for {syntax}. With "
            "reward.call_syntax=auto it keeps its own."
        )
