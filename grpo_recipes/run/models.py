"""Finds the model behind `model.id` and reads what is known of it without its weights."""

import hashlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from grpo_recipes.config.schema import Settings
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.data.files.text import find_encoding, open_text
from grpo_recipes.run.adapters import own_embeddings
from grpo_recipes.store.files import read_json, sampled_digest
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import StoredModel

# An adapter's repository may also hold checkpoints and a merged model.
_ADAPTER_FILES = (
    *("adapter_config.json", "adapter_model.*", "tokenizer*", "chat_template.*", "special_tokens_map.json"),
    *("added_tokens.json", "vocab.*", "merges.txt", "training_fingerprints.txt"),
)


@dataclass(frozen=True)
class ModelSource:
    """Full weights, with an optional adapter on top. `earlier_runs` are the runs that made them."""

    base: str
    revision: str | None
    adapter: str | None
    fingerprint: str
    earlier_runs: list[str]

    def to_state(self) -> StoredModel:
        return cast(StoredModel, asdict(self))

    def load_config(self, trust_remote_code: bool) -> Any:
        from transformers import AutoConfig

        return AutoConfig.from_pretrained(self.base, revision=self.revision, trust_remote_code=trust_remote_code)

    def vocabulary(self, trust_remote_code: bool) -> int:
        """The number of tokens that have embeddings. An adapter that was trained with added tokens brings its own."""
        embeddings = own_embeddings(self.adapter)
        if embeddings:
            return max(embeddings.values())
        return self.load_config(trust_remote_code).get_text_config().vocab_size

    def load_tokenizer(self, run: Settings) -> Any:
        from transformers import AutoTokenizer

        trusts = bool(run.trainer.get("trust_remote_code"))
        in_adapter = self.adapter and (Path(self.adapter) / "tokenizer_config.json").exists()
        name, revision = (self.adapter, None) if in_adapter else (self.base, self.revision)
        try:
            tokenizer = AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=trusts)
        except (OSError, ValueError) as error:
            raise InputError(f"model.id: {name} has no tokenizer that loads ({first_line(error)}).") from error
        if run.model.chat_template:
            tokenizer.chat_template = _template_text(run.model.chat_template)
        if not tokenizer.chat_template:
            raise InputError(
                f"model.id: {name} has no chat template. Use an instruction-tuned model, or set model.chat_template."
            )
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        with suppress(OSError, ValueError):  # The plan reports a config that cannot be read.
            # A padding token is often added to the tokenizer alone. Padding is masked, so any token will do.
            if (tokenizer.pad_token_id or 0) >= self.vocabulary(trusts):
                tokenizer.pad_token = tokenizer.eos_token
        return tokenizer


def find_model(name: str, revision: str | None, setting: str = "model.id") -> ModelSource:
    folder = Path(name).expanduser().resolve()
    if not folder.is_dir():
        return _hub_model(name, revision, setting)
    if RunFolder(folder).state.exists():
        folder = RunFolder(folder).model
        if not folder.is_dir():
            raise InputError(
                f"{setting}={name}: this run has saved no model yet. Finish or fetch it, or name a checkpoint."
            )
    owner = RunFolder.around(folder)
    earlier = [str(owner.path), *owner.read_state()["model"]["earlier_runs"]] if owner else []
    if not (folder / "adapter_config.json").exists():
        if not (folder / "config.json").exists() or not _weight_files(folder):
            raise InputError(
                f"{setting}={name}: the folder lacks config.json or weights. Use save_pretrained's folder."
            )
        return ModelSource(str(folder), None, None, _folder_fingerprint(folder), earlier)
    return _adapter_in(folder, setting, earlier)


def _adapter_in(folder: Path, setting: str, earlier: list[str]) -> ModelSource:
    name, revision = read_json(
        folder / "adapter_config.json", lambda config: (str(config["base_model_name_or_path"]), config.get("revision"))
    )
    base = find_model(name, revision, f"the base of {setting}")
    fingerprint = f"{base.fingerprint}+{_folder_fingerprint(folder)}"
    return ModelSource(base.base, base.revision, str(folder), fingerprint, earlier)


def _template_text(given: str) -> str:
    from jinja2 import TemplateSyntaxError
    from transformers.utils.chat_template_utils import _compile_jinja_template

    text = given
    if "{{" not in given:
        file = Path(given).expanduser()
        if not file.is_file():
            raise InputError(f"model.chat_template={given}: no such file. The working folder is {Path.cwd()}.")
        with open_text(file, find_encoding(file)) as opened:
            text = opened.read()
    try:
        _compile_jinja_template(text)
    except TemplateSyntaxError as error:
        raise InputError(f"model.chat_template: line {error.lineno} is not valid Jinja ({error.message}).") from error
    if "{{" not in text or "messages" not in text or text.lstrip().startswith(('{"', "{\n")):
        raise InputError("model.chat_template: this is no chat template. Name a file such as chat_template.jinja.")
    return text


def _hub_model(name: str, revision: str | None, setting: str) -> ModelSource:
    from huggingface_hub import hf_hub_download

    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"{setting}={name}: no such folder. The working folder is {Path.cwd()}.")
    try:
        adapter = _download_adapter(name, revision)
        folder = adapter or Path(hf_hub_download(name, "config.json", revision=revision)).parent
    except Exception as error:  # The Hub's clients raise many unrelated types for the same few causes.
        raise InputError(
            f"{setting}={name}: neither a folder nor a model that the Hub serves ({first_line(error)}). Check the "
            "name and the connection. For a gated model, accept its terms and set HF_TOKEN."
        ) from error
    if adapter:
        return _adapter_in(adapter, setting, [])
    return ModelSource(name, folder.name, None, folder.name, [])


def _download_adapter(name: str, revision: str | None) -> Path | None:
    """Its folder in the Hub's cache, from where a job is sent it like any local adapter. None for a whole model."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        commit = Path(hf_hub_download(name, "adapter_config.json", revision=revision)).parent.name
    except EntryNotFoundError:
        return None
    return Path(snapshot_download(name, revision=commit, allow_patterns=list(_ADAPTER_FILES)))


def _weight_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("*.safetensors"), *folder.glob("*model*.bin")])


def _folder_fingerprint(folder: Path) -> str:
    digests = [(path.name, sampled_digest(path)) for path in _weight_files(folder)]
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]
