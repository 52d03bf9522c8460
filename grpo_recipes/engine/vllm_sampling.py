"""Turns `trainer.generation_kwargs` into arguments of vLLM's `SamplingParams`, which TRL fills unchecked."""

from collections.abc import Iterator, Mapping

from grpo_recipes.core.errors import suggestion

# vLLM's `n`, `seed` and `logprobs` are missing on purpose: TRL needs one fresh sample, with its own log-probability.
ACCEPTED = (
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("max_tokens", "min_tokens", "stop", "stop_token_ids", "ignore_eos", "include_stop_str_in_output"),
    *("logit_bias", "allowed_token_ids", "bad_words", "structured_outputs", "repetition_detection", "extra_args"),
    *("detokenize", "skip_special_tokens", "spaces_between_special_tokens", "thinking_token_budget"),
)
RENAMED = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "stop_strings": "stop",
    "eos_token_id": "stop_token_ids",
}
# With these values, transformers samples as vLLM always does.
_IMPLIED = {
    "renormalize_logits": (True, False),
    "use_cache": (True, False),
    "remove_invalid_values": (False,),
    "do_sample": (True,),
    "num_beams": (1,),
}


def sampling_params(options: Mapping[str, object]) -> dict[str, object]:
    params = {
        RENAMED.get(key, key): value
        for key, value in options.items()
        if value is not None and value not in _IMPLIED.get(key, ())
    }
    stop = params.get("stop_token_ids")
    if isinstance(stop, int):
        params["stop_token_ids"] = [stop]
    return params


def sampling_problems(options: Mapping[str, object]) -> Iterator[str]:
    for key in sampling_params(options):
        if key not in ACCEPTED:
            yield (
                f"trainer.generation_kwargs.{key}: training with vLLM cannot use it. Leave it out, or use "
                f"rollout=transformers. {suggestion(key, [*ACCEPTED, *RENAMED])}"
            )
