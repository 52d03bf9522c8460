"""Chooses the training rows that the baseline `prompted` is shown as examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from grpo_recipes.chat.few_shot import FewShotRenderer
from grpo_recipes.chat.forms import calls_in
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Example, RenderedExample
from grpo_recipes.data.augment import derived_kind
from grpo_recipes.data.demonstrations import in_turns, shown_by_part
from grpo_recipes.evaluation.prompted import Prompted
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.run.run import Run
from grpo_recipes.system import ranks
from grpo_recipes.training.gold import GoldAnswers

# A small model that got 10 of 32 rows right after 6 examples got 20 after 12, so fewer would flatter training.
_LEAST_EXAMPLES = 32
# So many rows that are too long, or that the template refuses, end the search.
_MOST_PASSED_OVER = 32
_MEASURED_ROWS = 20


def choose_examples(
    run: Run,
    splits: Mapping[str, Sequence[RenderedExample]],
    tokenizer: Any,
    tools_text: str,
    model_config: Any,
    scorer: Scorer | None = None,
) -> Prompted | None:
    """The parts take turns, within prompt.max_tokens and the model's context. With no example there is no baseline."""
    if run.eval.prompted_examples == 0 or not splits["test"]:
        return None
    test = [row.example for row in sorted(splits["test"], key=lambda row: len(row.prompt))]
    renderer = FewShotRenderer(PromptRenderer(tokenizer, run, tools_text), test)

    def length(row: Example, examples: list[Example]) -> int:
        return len(encode_prompts(tokenizer, [renderer.render(row, examples)])[0])

    longest = max(test[-_MEASURED_ROWS:], key=lambda row: length(row, []))
    bare = length(longest, [])
    limit = bare + run.prompt.max_tokens
    context = getattr(model_config.get_text_config(), "max_position_embeddings", None)
    if context:
        limit = min(limit, context - run.max_completion_tokens)

    # A copy with other tools would only confuse a model that is always given the same ones.
    rows = [row for row in splits["train"] if renderer.tools_differ or not derived_kind(row.example)]
    parts = shown_by_part([row.example for row in rows], run)
    wanted = run.eval.prompted_examples or max(len(parts), _LEAST_EXAMPLES)
    gold = GoldAnswers(run, rows, tokenizer, scorer)
    examples: list[Example] = []
    passed_over = 0
    for number in in_turns(parts):
        if len(examples) == wanted or passed_over == _MOST_PASSED_OVER:
            break
        # SFT reads a logged call that failed and does not learn it, but a prompted model would copy it.
        has_mistake = any(turn.get("weight") == 0 and calls_in(turn) for turn in rows[number].example.demonstration)
        if has_mistake or gold.obstacle(number):
            continue
        example = replace(rows[number].example, messages=gold.conversation(number))
        try:
            fits = length(longest, [*examples, example]) <= limit
        except InputError:
            fits = False  # Llama's template, for one, refuses a reply with several calls.
        if fits:
            examples.append(example)
        else:
            passed_over += 1
    # An environment may have opened with other observations on the other ranks.
    examples = ranks.broadcast(examples)
    if not examples:
        return None
    return Prompted(renderer, examples, length(longest, examples) - bare, bare)
