"""Which runs cannot do without Triton, and so without a C compiler."""

from grpo_recipes.engine.choice import engine_of
from grpo_recipes.run.run import Run


def asks_for_hub_kernels(run: Run) -> bool:
    return bool((run.trainer.get("model_init_kwargs") or {}).get("use_kernels"))


def settings_that_need_triton(run: Run) -> list[str]:
    chosen = {
        "rollout=vllm": engine_of(run).needs_triton,
        "model.attention=flex_attention": run.model.attention == "flex_attention",
        "trainer.use_liger_kernel": run.trainer.get("use_liger_kernel"),
        "trainer.model_init_kwargs.use_kernels": asks_for_hub_kernels(run),
        "trainer.torch_compile": run.compiles_model,
        "decoding.compile": run.decoding.compile,
    }
    return [setting for setting, is_set in chosen.items() if is_set]
