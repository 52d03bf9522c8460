"""The exported model's card. It is published, so it lists chosen facts, and no command, path, URL or prompt."""

import re
import shlex
from pathlib import Path

import yaml

from grpo_recipes.chat.families import family_of
from grpo_recipes.evaluation import wording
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
    base, evaluation = _hub_base(record), record.evaluation
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    methods = [name for name, lines in (("sft", record.sft_metrics), ("grpo", record.metrics)) if lines]
    metadata = {"library_name": library, "pipeline_tag": "text-generation", "tags": [*methods, "trl", "grpo-recipes"]}
    metadata |= {"library_name": "gguf"} if gguf_file else {}
    metadata |= {"base_model": base} if base else {}
    harm = [wording.conclusion(evaluation)] if evaluation and wording.tone(evaluation) == "worse" else []
    parts = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        f"# {name}",
        *harm,
        f"Trained {_training(record)}by grpo-recipes. The licences of the base model and of the data apply to it.",
        "## Evaluation",
        *_evaluation(record),
        "## Use",
        "The chat template renders `tools=` as training did. The generation settings are those of the evaluation.",
        *([] if gguf_file else [_fenced(_USE.format(library=library, loader=loader), "python")]),
        *_serving(record, name, is_adapter, gguf_file),
        "## Training",
        _fenced(yaml.safe_dump(_facts(record), sort_keys=False).strip(), "yaml"),
    ]
    return redact_for_others("\n\n".join(parts)) + "\n"


def _hub_base(record: Record) -> str | None:
    base = record.state["model"]["base"]
    return None if Path(base).is_absolute() else base


def _hub_dataset(record: Record) -> str | None:
    """With a path, the rows came from there."""
    options = record.run.dataset.options
    name = str(options.get("hub_id"))
    return name if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not options.get("path") else None


def _facts(record: Record) -> dict[str, object]:
    run, lora = record.run, record.run.strategy.lora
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
    if record.sft_metrics:
        facts["sft"] = {name: run.sft[name] for name in _TRAINER_FACTS if name in run.sft}
    if record.metrics:
        facts["grpo"] = {
            "prompts_per_step": run.batch.prompts_per_step,
            **{name: run.trainer[name] for name in _TRAINER_FACTS if name in run.trainer},
            "reward_weights": {name: term.weight for name, term in run.reward.terms.items()},
        }
    facts["versions"] = record.state["versions"]
    return {name: value for name, value in facts.items() if value is not None}


def _serving(record: Record, name: str, is_adapter: bool, gguf_file: str | None) -> list[str]:
    run, family = record.run, family_of(record.run.reward.call_syntax)
    vllm = ["vllm", "serve", ".", "--served-model-name", name]
    if is_adapter:
        model, lora = record.state["model"], record.model / "adapter_config.json"
        rank = read_json(lora, lambda config: next((size for size in _LORA_RANKS if size >= config["r"]), config["r"]))
        vllm = ["vllm", "serve", _hub_base(record) or "BASE_MODEL"]
        vllm += ["--revision", model["revision"]] if model["revision"] else []
        vllm += ["--enable-lora", "--max-lora-rank", str(rank), "--lora-modules", f"{name}=."]
        vllm += ["--chat-template", "chat_template.jinja", "--generation-config", "."]
    vllm += ["--enable-auto-tool-choice", "--tool-call-parser", family.vllm_parser]
    vllm += ["--reasoning-parser", family.vllm_reasoning_parser] if run.model.thinking else []
    file, context = gguf_file or f"{name}-F32.gguf", max(run.prompt.max_tokens + run.max_completion_tokens, 4096)
    llama = ["llama-server", "--model", file, "--alias", name, "--jinja", "--temp", "0", "--ctx-size", str(context)]
    llama += ["--reasoning", "on" if run.model.thinking else "off"]
    commands = {
        "vLLM": shlex.join(vllm),
        "llama.cpp": shlex.join(llama),
        "Ollama": f"ollama create {name.lower()} --file Modelfile",
    }
    other = "vLLM needs an export without" if gguf_file else "llama.cpp and Ollama need an export with"
    return [
        "## Serve",
        f"Run one of these in the exported folder. {other} `format=gguf`.",
        _fenced("\n\n".join(f"# {server}\n{command}" for server, command in commands.items()), "bash"),
    ]


def _training(record: Record) -> str:
    steps = {"SFT": record.sft_metrics, "GRPO": record.metrics}
    return "and ".join(f"with {name} for {len(lines)} steps " for name, lines in steps.items() if lines)


def _evaluation(record: Record) -> list[str]:
    if not (evaluation := record.evaluation):
        return ["It was not evaluated."]
    sides = {"Before": evaluation["before"], "After": evaluation["after"]}
    rows = [f"| {name} | {wording.accuracy(side)} |" for name, side in sides.items() if side]
    table = "\n".join(
        [f"| Training | Held-out {wording.measure(evaluation['after'])}, with its 95% interval |", "|---|---|", *rows]
    )
    return [wording.conclusion(evaluation), table, *wording.stage_findings(evaluation), *wording.notes(evaluation)]


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
