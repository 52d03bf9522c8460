"""Warns of settings that a person has given, and that this run will not use."""

from collections.abc import Iterator

from grpo_recipes.config.schema import Teacher
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.rewards.foreign import TrlReward
from grpo_recipes.run.given import given_keys
from grpo_recipes.run.run import Run
from grpo_recipes.store.state import Task

_GRPO_ALONE = (
    *(f"trainer.{name}" for name in ("max_steps", "num_train_epochs", "learning_rate", "lr_scheduler", "warmup")),
    *(f"trainer.{name}" for name in ("num_generations", "num_iterations", "loss_type", "epsilon", "scale_rewards")),
    *("trainer.beta", "trainer.save_steps", "guards."),
    *(
        "batch.draw",
        "batch.rehearsed",
        "batch.refill_rounds",
        "batch.revisit_solved",
        "decoding.compile",
        "decoding.candidates",
    ),
)
_SFT_ALONE = ("sft.", "augment.first_token_weight")
_TRAINING = ("sft.", "strategy.lora.", "augment.", "eval.every_steps", "dataset.train_size", *_GRPO_ALONE)
_FOR_A_SERVER = (
    *(f"eval.{name}" for name in ("concurrency", "retries", "timeout_seconds", "request", "key_variable")),
    *("eval.max_tokens", "eval.price.", "eval.baseline_"),
)
_FOR_A_SERVED_TEACHER = tuple(f"teacher.{name}" for name in Teacher.model_fields if name != "model")
_FOR_CALLS = ("prompt.tools_text", "prompt.tool_style", "reward.strict", "reward.call_syntax")
_FOR_TOOLS = (
    "tools.max_turn",
    "tools.max_calls_per_turn",
    "tools.max_output_chars",
    "tools.straggler_seconds",
    "tools.final_reply",
)


def check_idle_settings(run: Run, task: Task, continues_adapter: bool, has_tools: bool) -> Iterator[Finding]:
    stages = run.method.stages
    terms = run.build_scorer().terms
    has_trl_term = any(isinstance(term.function, TrlReward) for term in terms)
    # For each group of settings: whether it is idle, and why.
    rules: list[tuple[tuple[str, ...], object, str]] = [
        (_TRAINING, task == "eval", "`eval` trains nothing"),
        (("eval.prompted_examples", "dataset.demonstrations"), task == "eval", "`eval` uses no training rows"),
        (_SFT_ALONE, "sft" not in stages, "this method has no such stage. Add method=sft_grpo"),
        (("trainer.max_steps",), "grpo" not in stages, "this method has no GRPO stage. Set sft.max_steps"),
        (_GRPO_ALONE, "grpo" not in stages, "this method has no GRPO stage. The supervised stage's settings are sft.*"),
        (
            ("strategy.lora.",),
            continues_adapter,
            "the earlier adapter is trained further as it is. To get a new one, export the model first",
        ),
        (("strategy.reference_8bit",), not run.has_8bit_reference, "it needs strategy=full and trainer.beta above 0"),
        (("trainer.vllm_",), engine_of(run).uses_trained_model, "vLLM does not generate. Add rollout=vllm"),
        (("trainer.ds3_gather",), not run.shards_weights, "this strategy has no ZeRO-3"),
        (("trainer.ref_model_",), not run.trainer.get("sync_ref_model"), "trainer.sync_ref_model is off"),
        (("batch.max_tokens",), run.share_prompts is False and "sft" not in stages, "prompts are not shared"),
        (("decoding.",), run.share_prompts is False, "transformers generates when prompts are not shared"),
        (
            ("decoding.compile", "decoding.candidates"),
            not engine_of(run).uses_trained_model,
            "vLLM generates for training",
        ),
        (("augment.distractor_tools",), not run.augment.distractors, "augment.distractors is 0"),
        (_FOR_A_SERVER, not run.eval.endpoint, "no server is evaluated (eval.endpoint)"),
        (
            ("teacher.model",),
            not (run.method.distills and task == "train"),
            "only method=distill and the verb `synthesize` have a teacher",
        ),
        (_FOR_A_SERVED_TEACHER, True, "only the verb `synthesize` asks a teacher's server"),
        (("eval.samples", "eval.batch_size"), run.eval.size == 0, "eval.size=0 skips evaluation"),
        (_FOR_TOOLS, not run.tools.use, "the run has no live tools (tools=)"),
        (
            ("tools.writes",),
            not run.reward_needs.conversations,
            "only reward=conversation asks what writes",
        ),
        (_FOR_CALLS, not (has_tools or run.tools.use), "no row has tools"),
        (("sandbox.",), not run.runs_code, "no reward or tool runs code"),
        (("reward.workers",), not any(term.slow for term in terms), "no term is slow"),
        (("reward.completions_as",), not has_trl_term, "no term is in TRL's form"),
        (
            ("wandb.project", "wandb.entity", "wandb.tags", "wandb.group", "wandb.name", "wandb.log_"),
            run.wandb.mode == "disabled",
            "W&B is disabled",
        ),
        (("backend.max_parallel",), not run.origin.sweep, "this is no sweep (-m)"),
    ]
    reasons: dict[str, list[str]] = {}
    for key in given_keys(run):
        reason = next((why for keys, is_idle, why in rules if is_idle and key.startswith(keys)), None)
        if reason:
            reasons.setdefault(reason, []).append(key)
    for reason, keys in reasons.items():
        yield warning(f"{', '.join(keys)} {'have' if len(keys) > 1 else 'has'} no effect, since {reason}.")
