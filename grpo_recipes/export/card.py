"""The exported model's card. It is published, so it lists chosen facts, and no command, path, URL or prompt."""

import re
import shlex
from pathlib import Path

import yaml

from grpo_recipes.chat.families import family_of
from grpo_recipes.evaluation import figures, harm, wording
from grpo_recipes.evaluation.regressions import has_regressed
from grpo_recipes.reports.record import Record
from grpo_recipes.store.files import read_json
from grpo_recipes.system.secrets import redact_for_others

_USE = """\
from {library} import {loader}
from transformers import AutoTokenizer

model, tokenizer = {loader}.from_pretrained(PATH), AutoTokenizer.from_pretrained(PATH)
inputs = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_tensors="pt")
reply = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.parse_response(reply, prefix=inputs["input_ids"][0], tools=tools))"""
# The ranks that vLLM can reserve room for.
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
# Each of these fields of a trainer holds a number, or one of the library's own words.
_TRAINER_FACTS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay", "loss_type", "scale_rewards", "beta"),
    *("epsilon", "epsilon_high", "num_generations", "num_iterations", "temperature", "top_p", "max_completion_length"),
)


def model_card(record: Record, name: str, is_adapter: bool, gguf_file: str | None) -> str:
    library = "peft" if is_adapter else "transformers"
    metadata = _metadata(record, "gguf" if gguf_file else library)
    parts = [f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---", f"# {name}"]
    if record.evaluation and harm.tone(record.evaluation) == "worse":
        parts.append(wording.conclusion(record.evaluation))
    if record.evaluation and has_regressed(record.evaluation):
        parts.append("The model has regressed on the test rows of the runs that it continues.")
    parts += [
        f"Trained {_training(record)}by grpo-recipes. The licences of the base model and of the data apply to it.",
        "## Evaluation",
        *_evaluation(record),
        "## Use",
        "The chat template renders `tools=` as training did. The generation settings are those of the evaluation.",
    ]
    if not gguf_file:
        loader = "AutoPeftModelForCausalLM" if is_adapter else "AutoModelForCausalLM"
        parts.append(_fenced(_USE.format(library=library, loader=loader), "python"))
    parts += _serving(record, name, is_adapter, gguf_file)
    parts += ["## Training", _fenced(yaml.safe_dump(_facts(record), sort_keys=False).strip(), "yaml")]
    return redact_for_others("\n\n".join(parts)) + "\n"


def _metadata(record: Record, library: str) -> dict[str, object]:
    label = record.run.method.label
    methods = [(label(stage) or stage).replace(" ", "-") for stage, steps in record.steps.items() if steps]
    metadata: dict[str, object] = {
        "library_name": library,
        "pipeline_tag": "text-generation",
        "tags": [*methods, "trl", "grpo-recipes"],
    }
    base = _hub_base(record)
    if base:
        metadata["base_model"] = base
    return metadata


def _hub_base(record: Record) -> str | None:
    base = record.state["model"]["base"]
    return None if Path(base).is_absolute() else base


def _hub_dataset(record: Record) -> str | None:
    """With a path, the rows came from there."""
    options = record.run.dataset.options
    name = str(options.get("hub_id"))
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not options.get("path") else None


def _facts(record: Record) -> dict[str, object]:
    run = record.run
    lora = run.strategy.lora
    facts: dict[str, object] = {
        "base_model": _hub_base(record) or "a local model",
        "base_revision": record.state["model"]["revision"],
        "dataset": _hub_dataset(record),
        "rows": dict(record.state["data"]["rows"]),
        "weights": f"LoRA, r {lora.r}, alpha {lora.alpha}" if lora else "all",
        "quantization": run.model.quantization,
        "thinking": run.model.thinking,
        "call_syntax": run.reward.call_syntax,
        "seed": run.seed,
    }
    if record.steps["sft"]:
        facts["sft"] = {name: run.sft[name] for name in _TRAINER_FACTS if name in run.sft}
    if record.steps["grpo"]:
        facts["grpo"] = {
            "prompts_per_step": run.batch.prompts_per_step,
            **{name: run.trainer[name] for name in _TRAINER_FACTS if name in run.trainer},
            "reward_weights": {name: term.weight for name, term in run.reward.terms.items()},
        }
    facts["versions"] = record.state["versions"]
    return {name: value for name, value in facts.items() if value is not None}


def _serving(record: Record, name: str, is_adapter: bool, gguf_file: str | None) -> list[str]:
    run = record.run
    file = gguf_file or f"{name}-F32.gguf"
    context = max(run.prompt.max_tokens + run.max_completion_tokens, 4096)
    llama = ["llama-server", "--model", file, "--alias", name, "--jinja", "--temp", "0", "--ctx-size", str(context)]
    llama += ["--reasoning", "on" if run.model.thinking else "off"]
    commands = {
        "vLLM": shlex.join(_vllm_command(record, name, is_adapter)),
        "llama.cpp": shlex.join(llama),
        "Ollama": f"ollama create {name.lower()} --file Modelfile",
    }
    other = "vLLM needs an export without" if gguf_file else "llama.cpp and Ollama need an export with"
    return [
        "## Serve",
        f"Run one of these in the exported folder. {other} `format=gguf`.",
        _fenced("\n\n".join(f"# {server}\n{command}" for server, command in commands.items()), "bash"),
    ]


def _vllm_command(record: Record, name: str, is_adapter: bool) -> list[str]:
    family = family_of(record.run.reward.call_syntax)
    served = _base_and_adapter(record, name) if is_adapter else [".", "--served-model-name", name]
    command = ["vllm", "serve", *served, "--enable-auto-tool-choice", "--tool-call-parser", family.vllm_parser]
    if record.run.model.thinking:
        command += ["--reasoning-parser", family.vllm_reasoning_parser]
    return command


def _base_and_adapter(record: Record, name: str) -> list[str]:
    rank = read_json(record.model / "adapter_config.json", lambda config: _reserved_rank(config["r"]))
    revision = record.state["model"]["revision"]
    words = [_hub_base(record) or "BASE_MODEL"]
    if revision:
        words += ["--revision", revision]
    words += ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"{name}=."]
    return [*words, "--chat-template", "chat_template.jinja", "--generation-config", "."]


def _reserved_rank(rank: int) -> int:
    return next((size for size in _LORA_RANKS if size >= rank), rank)


def _training(record: Record) -> str:
    label = record.run.method.label
    counts = {label(stage) or wording.stage_name(stage): len(steps) for stage, steps in record.steps.items() if steps}
    return "and ".join(f"with {stage} for {count} steps " for stage, count in counts.items())


def _evaluation(record: Record) -> list[str]:
    evaluation = record.evaluation
    if not evaluation:
        return ["It was not evaluated."]
    sides = {
        "Before": evaluation["before"],
        "Before, prompted": evaluation.get("prompted"),
        "After": evaluation["after"],
    }
    rows = [f"| {name} | {figures.accuracy(side)} |" for name, side in sides.items() if side]
    table = "\n".join(
        [f"| Training | Held-out {figures.measure(evaluation['after'])}, with its 95% interval |", "|---|---|", *rows]
    )
    return [wording.conclusion(evaluation), table, *wording.stage_findings(evaluation), *wording.notes(evaluation)]


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
