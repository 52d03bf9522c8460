"""Whether a model's weights, its adapter and its tokenizer fit each other. Only the tensors' shapes are read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.core.finding import Finding
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.run.adapters import adapter_shapes, own_embeddings
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run

Splits = Mapping[str, Sequence[RenderedExample]]

_RESIZE = "Call `resize_token_embeddings(len(tokenizer))` on the model and save it, or use the model's own tokenizer."
_SAVE_AGAIN = "The adapter lacks the larger embeddings. Save it with `save_embedding_layers=True`."


def check_model_files(run: Run, source: ModelSource, tokenizer: Any, splits: Splits, trains: bool) -> Iterator[Finding]:
    """For the run's model, and with `trains` false for a baseline too."""
    try:
        config = source.load_config(run.trusts_remote_code)
    except (OSError, ValueError) as error:
        raise InputError(f"{source.base}: transformers cannot read it ({first_line(error)}).") from error
    yield from _check_tokens(run, source, tokenizer, splits)
    if source.adapter:
        yield from _check_adapter(run, source, config, continues=trains and bool(run.strategy.lora))


def _check_tokens(run: Run, source: ModelSource, tokenizer: Any, splits: Splits) -> Iterator[Finding]:
    """Added tokens that nothing uses do no harm. Gemma 3's text models have one, for example."""
    vocabulary = source.vocabulary(run.trusts_remote_code)
    beyond = {token for token, number in tokenizer.get_vocab().items() if number >= vocabulary}
    if not beyond:
        return
    sizes = f"The tokenizer of {source.adapter or source.base} has {len(tokenizer):,} tokens, and the model's "
    sizes += f"embeddings have {vocabulary:,}."
    if not beyond <= tokenizer.get_added_vocab().keys():
        yield Finding(f"{sizes} {_RESIZE}")
        return
    # The template stands for what is rendered later: a tool's results, and a baseline's own prompts.
    texts = [tokenizer.eos_token or "", str(tokenizer.chat_template)]
    for rows in splits.values():
        texts += [f"{row.prompt}\n{row.example.answer}\n{row.example.demonstration}" for row in rows]
    text = "\n".join(texts)
    used = sorted(token for token in beyond if token in text)
    if used:
        fix = _SAVE_AGAIN if source.adapter else _RESIZE
        yield Finding(f"{sizes} This run uses {used[0]!r}, which has none. {fix}")


def _check_adapter(run: Run, source: ModelSource, config: Any, continues: bool) -> Iterator[Finding]:
    """Applies the adapter to a copy of the model that has no weights."""
    import torch
    from peft import PeftConfig, get_peft_model, get_peft_model_state_dict
    from transformers import AutoModelForCausalLM

    assert source.adapter
    name = f"The adapter in {source.adapter}"
    embeddings = own_embeddings(source.adapter)
    vocabulary = source.vocabulary(run.trusts_remote_code)
    text_config = config.get_text_config()
    is_resized = vocabulary != text_config.vocab_size
    text_config.vocab_size = vocabulary
    try:
        adapter = PeftConfig.from_pretrained(source.adapter)
        if adapter.is_prompt_learning:
            raise InputError(f"{name} learns a prompt, which cannot be merged or sampled with. Use a LoRA adapter.")
        with torch.device("meta"):
            base = AutoModelForCausalLM.from_config(config, trust_remote_code=run.trusts_remote_code)
            model = get_peft_model(base, adapter)
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise InputError(f"{name} cannot be applied to {source.base} ({first_line(error)}).") from error

    expected = get_peft_model_state_dict(model, save_embedding_layers=True)
    for tensor, shape in adapter_shapes(source.adapter).items():
        if tensor in expected and shape != expected[tensor].shape:
            yield Finding(
                f"{name} does not fit {source.base}: its {tensor} has the shape {list(shape)}, and the model needs "
                f"{list(expected[tensor].shape)}. Name the model that it was trained on in adapter_config.json."
            )
            return
    if is_resized and len(embeddings) < 2 and not config.tie_word_embeddings:
        yield Finding(
            f"{name} has only one of the embeddings and the output layer at their new size. "
            "Train it with both in `modules_to_save`, or save the model that `merge_and_unload()` gives."
        )
    if continues:
        frozen = embeddings.keys() - set(getattr(adapter, "modules_to_save", None) or ())
        yield from _check_further_training(run, name, model, bool(frozen), is_resized)


def _check_further_training(
    run: Run, name: str, model: Any, has_frozen_embeddings: bool, is_resized: bool
) -> Iterator[Finding]:
    from peft.tuners.tuners_utils import BaseTunerLayer

    merge = "Use strategy=full or strategy=zero3, which first merge it into the weights"
    if isinstance(model.get_output_embeddings(), BaseTunerLayer):
        yield Finding(f"{name} adapts the output layer, which TRL cannot train further. {merge}.")
    if has_frozen_embeddings and run.strategy.deepspeed:
        yield Finding(f"{name} brings frozen embeddings, which DeepSpeed would not save. {merge}, or strategy=lora.")
    if is_resized and not engine_of(run).uses_trained_model:
        yield Finding(f"{name} changes the vocabulary, and vLLM loads the base model's. Use rollout=transformers.")
