"""What a job installs: our dependencies at their tested versions. torch is always the image's own."""

import importlib.metadata
import re
from collections.abc import Iterable

from grpo_recipes.backends.remote.scripts.check_image import Needs
from grpo_recipes.config.compose import CONF
from grpo_recipes.engine.choice import engine_of
from grpo_recipes.engine.triton import settings_that_need_triton
from grpo_recipes.run.reward_terms import judge_keys
from grpo_recipes.run.run import Run
from grpo_recipes.sandbox import wasm
from grpo_recipes.tools.toolbox import Toolbox

# Rows are read, and reports and exports made, on the launching machine.
_NOT_FOR_JOBS = ("torch", "matplotlib", "gguf", "faker")


def job_requirements(run: Run, more: Iterable[str]) -> str:
    lines = (CONF.parent / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = {_name(line): line for line in lines if "==" in line}
    names = [_name(text) for text in importlib.metadata.requires("grpo-recipes") or () if "extra ==" not in text]
    names = [name for name in names if name != "openai" or judge_keys(run.reward)]
    names += ["huggingface-hub", "tokenizers", "safetensors"]
    if run.strategy.deepspeed:
        names.append("deepspeed")
    # A training container seldom has user namespaces, which bubblewrap needs.
    if run.runs_code and run.sandbox.kind in ("auto", "wasm"):
        names += wasm.PACKAGES
    if run.needs_bitsandbytes:
        names.append("bitsandbytes")
    if run.tools.use:
        names.append("nvidia-ml-py")
    names += [name for provider in Toolbox(run.tools).providers for name in provider.requirements]
    more = [*engine_of(run).requirements, *more]
    # A later line for the same package wins, so that a person can replace a pin.
    chosen = {name: pins[name] for name in names if name not in _NOT_FOR_JOBS} | {_name(line): line for line in more}
    return "".join(f"{line}\n" for line in chosen.values())


def image_needs(run: Run, more: Iterable[str]) -> Needs:
    engine = engine_of(run)
    # A person who names another release of the engine has chosen it for their image.
    is_replaced = {*map(_name, engine.requirements)} & {*map(_name, more)}
    return Needs(() if is_replaced else engine.torch_versions, settings_that_need_triton(run))


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement.strip())[0].lower().replace("_", "-") or requirement
