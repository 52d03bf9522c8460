"""`export`: a folder that transformers, vLLM, llama.cpp or Ollama loads without this package."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.evaluation import harm, wording
from grpo_recipes.evaluation.regressions import has_regressed, regressions
from grpo_recipes.export.card import model_card
from grpo_recipes.export.hub import push_to_hub
from grpo_recipes.export.ollama import modelfile
from grpo_recipes.export.options import GGUF_TYPES, Exported, Options
from grpo_recipes.export.response import response_template
from grpo_recipes.export.scratch import scratch_beside
from grpo_recipes.export.stages import choose_model
from grpo_recipes.export.template import check_template, serving_template
from grpo_recipes.reports.record import Record
from grpo_recipes.run.models import find_model
from grpo_recipes.run.training_history import trained_on, write_fingerprints
from grpo_recipes.store.checkpoints import NOT_THE_MODEL
from grpo_recipes.store.files import DamagedFile, read_json, write_text
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system.disk import reporting_full_disk
from grpo_recipes.system.noise import captured_noise
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import visible


def export_model(folder: RunFolder, target: Path, options: Options) -> Exported:
    whole = Record(folder)
    record = choose_model(whole, options.stage)
    stage = options.stage or whole.kept_stage
    if target.is_file() or any(target.glob("*")):
        raise InputError(f"{target} exists and is not empty. Name a new folder.")
    _check_files(record.model)
    try:
        with reporting_full_disk(target), captured_noise():
            target.parent.mkdir(parents=True, exist_ok=True)
            with scratch_beside(target) as partial:
                _Export(record, options).write(partial)
                partial.rename(target)
    except OSError as error:
        raise InputError(f"{target} cannot be written ({first_line(error)}).") from error
    pushed_to = None
    if options.push:
        pushed_to = push_to_hub(target, options.push, options.private, options.fingerprints)
    warnings = []
    if record.evaluation and has_regressed(record.evaluation):
        warnings.append(redact(visible(regressions(record.evaluation)[0])))
    if record.evaluation and harm.tone(record.evaluation) == "worse":
        warnings.append(wording.conclusion(record.evaluation))
    return Exported(target, stage, next(target.glob("*.gguf"), None), pushed_to, warnings)


def _check_files(model: Path) -> None:
    """Files that are only copied would carry their damage into the export."""
    for file in model.glob("*.json"):
        read_json(file)
    for file in model.glob("*.safetensors"):
        try:
            safe_open(file, "numpy")
        except SafetensorError as error:
            raise DamagedFile(file, error) from error


class _Export:
    def __init__(self, record: Record, options: Options) -> None:
        from transformers import GenerationConfig

        from grpo_recipes.engine.loading import stop_tokens

        self.record = record
        self.run = record.run
        self.options = options
        self.source = source = find_model(str(record.model), None)
        self.config = source.load_config(self.run.trusts_remote_code)
        self.tokenizer = tokenizer = source.load_tokenizer(self.run)
        try:
            declared = GenerationConfig.from_pretrained(source.base, revision=source.revision).eos_token_id
        except OSError:
            declared = getattr(self.config, "eos_token_id", None)
        self.stops = stop_tokens(self.run, tokenizer, declared)
        self.stop_texts = list(filter(None, tokenizer.convert_ids_to_tokens(self.stops)))
        self.renderer = PromptRenderer(tokenizer, self.run, record.state["data"]["tools_text"])
        tokenizer.chat_template = serving_template(self.renderer)
        tokenizer.response_template = response_template(self.renderer, self.stop_texts)
        check_template(tokenizer, record.folder.read_split("test") + record.folder.read_split("train"))

    def write(self, target: Path) -> None:
        name = re.sub(r"[^\w.-]", "_", target.name).lstrip("_.-") or "model"
        options = self.options
        gguf_file = None
        if options.format == "gguf":
            gguf_file = self._write_gguf(target, name)
        else:
            needs_loading = (self.source.adapter and options.merge) or options.dtype
            self._write_folder(target, self._full_model() if needs_loading else None)
        # A GGUF file is made to be handed on, and cannot be trained further.
        if options.format != "gguf" or options.fingerprints:
            write_fingerprints(target, trained_on(self.source))
        card = target / "README.md"
        card.touch()  # It has the mode that this user's new files get.
        is_adapter = bool(self.source.adapter) and not options.merge
        card.write_text(model_card(self.record, name, is_adapter, gguf_file), "utf-8")
        for file in filter(Path.is_file, target.rglob("*")):
            shutil.copymode(card, file)  # safetensors lets only the owner read, and a server may be another user.

    def _write_folder(self, target: Path, model: Any) -> None:
        from transformers import GenerationConfig

        if model:
            model.save_pretrained(target)
        else:
            for file in filter(Path.is_file, self.record.model.iterdir()):
                if not any(map(file.match, NOT_THE_MODEL)):
                    shutil.copyfile(file, target / file.name)
        self.tokenizer.save_pretrained(target)
        limits = {"max_new_tokens": self.run.max_completion_tokens, "pad_token_id": self.tokenizer.pad_token_id}
        greedy = GenerationConfig(do_sample=False, eos_token_id=self.stops, **limits).to_diff_dict()
        # vLLM ignores do_sample, and transformers will not save a temperature beside it.
        write_text(target / "generation_config.json", json.dumps(greedy | {"temperature": 0.0}, indent=2) + "\n")

    def _write_gguf(self, target: Path, name: str) -> str:
        from grpo_recipes.export.llama_cpp import GgufMaker

        kind = (self.options.quantize or GGUF_TYPES[self.options.dtype or "float32"]).lower()
        maker = GgufMaker.choose(kind, self.options.converter, self.config, self.tokenizer)
        file = target / f"{name}-{kind.upper()}.gguf"
        model = self._full_model()
        maker.write(file, model, self.tokenizer, self.stops, lambda folder: self._write_folder(folder, model))
        text = modelfile(file.name, self.run, self.renderer, self.config.model_type, self.stop_texts)
        write_text(target / "Modelfile", text)
        return file.name

    def _full_model(self) -> Any:
        """It is merged in float32, and stays so unless asked: 16 bits round away much of a small update."""
        import torch

        from grpo_recipes.engine.loading import merged_model

        return merged_model(self.run, self.source).to(getattr(torch, self.options.dtype or "float32"))
