"""`export`: a folder that transformers, or any server that reads its format, loads without this package."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from grpo_recipes.core.disk import reporting_full_disk
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.core.noise import captured_noise
from grpo_recipes.data.prompts import PromptRenderer
from grpo_recipes.reports.export.card import model_card
from grpo_recipes.reports.export.hub import push_to_hub
from grpo_recipes.reports.export.template import check_template, serving_template
from grpo_recipes.reports.record import Record
from grpo_recipes.run.models import ModelSource, find_model
from grpo_recipes.run.training_history import FILE, trained_on
from grpo_recipes.store.files import DamagedFile, read_json, write_text
from grpo_recipes.store.folder import RunFolder


def export_model(
    folder: RunFolder, target: Path, merge: bool, dtype: str | None, push: str | None, private: bool
) -> str:
    if not folder.model.is_dir():
        step = "Run `fetch` first" if folder.has_remote_model() else "Finish its training first"
        raise InputError(f"{folder.path} holds no model. {step}.")
    if target.is_file() or any(target.glob("*")):
        raise InputError(f"{target} exists and is not empty. Name a new folder.")
    if dtype not in (None, "float32", "bfloat16", "float16") or (dtype and not merge):
        raise InputError(f"dtype={dtype}: use float32, bfloat16 or float16, and not with merge=false.")
    _check_files(folder.model)
    record, source = Record(folder), find_model(str(folder.path), None)
    try:
        with reporting_full_disk(target), captured_noise():
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
                partial = Path(scratch, target.name)
                _write(record, source, partial, merge, dtype)
                partial.rename(target)
    except OSError as error:
        raise InputError(f"{target} cannot be written ({first_line(error)}).") from error
    return f"Exported to {target}" + (f" and {push_to_hub(target, push, private)}" if push else "")


def _check_files(model: Path) -> None:
    """Files that are only copied would carry their damage into the export."""
    for file in model.glob("*.json"):
        read_json(file)
    for file in model.glob("*.safetensors"):
        try:
            safe_open(file, "numpy")
        except SafetensorError as error:
            raise DamagedFile(file, error) from error


def _write(record: Record, source: ModelSource, target: Path, merge: bool, dtype: str | None) -> None:
    from transformers import GenerationConfig

    from grpo_recipes.engine.loading import stop_tokens

    run = record.run
    tokenizer = source.load_tokenizer(run.trusts_remote_code)
    try:
        declared = GenerationConfig.from_pretrained(source.base, revision=source.revision).eos_token_id
    except OSError:
        declared = getattr(source.load_config(run.trusts_remote_code), "eos_token_id", None)
    stops = stop_tokens(tokenizer, declared)
    tokenizer.chat_template = serving_template(PromptRenderer(tokenizer, run, record.state["data"]["tools_text"]))
    check_template(tokenizer, record.folder.read_split("test") + record.folder.read_split("train"))
    if (source.adapter and merge) or dtype:
        _full_model(record, source, dtype).save_pretrained(target)
    else:
        shutil.copytree(record.folder.model, target)
    tokenizer.save_pretrained(target)
    settings = {"max_new_tokens": run.max_completion_tokens, "pad_token_id": tokenizer.pad_token_id}
    GenerationConfig(do_sample=False, eos_token_id=stops, **settings).save_pretrained(target)
    write_text(target / FILE, "".join(f"{found}\n" for found in sorted(trained_on(source))))
    card = model_card(record, target.name, is_adapter=bool(source.adapter) and not merge)
    (target / "README.md").write_text(card, encoding="utf-8")


def _full_model(record: Record, source: ModelSource, dtype: str | None) -> Any:
    """It is merged in float32, and stays so unless asked: 16 bits round away much of a small update."""
    import torch

    from grpo_recipes.engine.loading import merged_model

    return merged_model(record.run, source).to(getattr(torch, dtype or "float32"))
