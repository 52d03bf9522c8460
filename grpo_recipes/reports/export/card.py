"""The exported model's card."""

import re
from pathlib import Path

import yaml

from grpo_recipes.core.secrets import redact
from grpo_recipes.evaluation import wording
from grpo_recipes.reports.record import Record

_USE = """\
from {library} import {loader}
from transformers import AutoTokenizer

model, tokenizer = {loader}.from_pretrained(PATH), AutoTokenizer.from_pretrained(PATH)
inputs = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, return_tensors="pt")
reply = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
print(tokenizer.decode(reply))"""


def model_card(record: Record, name: str, is_adapter: bool) -> str:
    run, base = record.run, record.state["model"]["base"]
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    methods = [name for name in ("sft", "grpo") if name in run.method.stages]
    metadata = {"library_name": library, "pipeline_tag": "text-generation", "tags": [*methods, "trl", "grpo-recipes"]}
    metadata |= {} if Path(base).is_absolute() else {"base_model": base}
    recipe = run.model_dump(mode="json", by_alias=True, exclude={"output_dir", "backend", "wandb", "origin", "check"})
    parts = [
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---",
        "# " + re.sub(r"[^\w .-]", "_", name),
        f"Trained {_training(record)}by grpo-recipes. The licences of the base model and of the data apply to it.",
        "## Evaluation",
        *_evaluation(record),
        "## Use",
        "The chat template renders `tools=` as training did. The generation settings are those of the evaluation.",
        _fenced(_USE.format(library=library, loader=loader), "python"),
        "## Recipe",
        _fenced(record.command(), "bash"),
        _fenced(yaml.safe_dump(recipe | {"versions": record.state["versions"]}, sort_keys=False).strip(), "yaml"),
    ]
    return redact("\n\n".join(parts)) + "\n"


def _training(record: Record) -> str:
    steps = {"SFT": record.sft_metrics, "GRPO": record.metrics}
    if record.evaluation and record.evaluation.get("best_stage") == "sft":
        del steps["GRPO"]
    return "and ".join(f"with {name} for {len(lines)} steps " for name, lines in steps.items() if lines)


def _evaluation(record: Record) -> list[str]:
    if not (evaluation := record.evaluation):
        return ["It was not evaluated."]
    sides = {"Before": evaluation["before"], "After": evaluation["after"]}
    rows = [f"| {name} | {wording.accuracy(side)} |" for name, side in sides.items() if side]
    table = "\n".join(["| Training | Held-out accuracy, with its 95% interval |", "|---|---|", *rows])
    return [wording.conclusion(evaluation), table, *wording.stage_findings(evaluation), *wording.notes(evaluation)]


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
