"""`export push=`: uploads an exported folder to the Hugging Face Hub."""

import re
from pathlib import Path

from huggingface_hub import HfApi

from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.store.folder import FINGERPRINTS
from grpo_recipes.store.handover import for_a_service

# By these, transformers and PEFT decide what to load.
_MODEL_FILE = re.compile(r"(adapter_)?config\.json|model\.safetensors(\.index\.json)?")


def push_to_hub(folder: Path, name: str, private: bool, with_fingerprints: bool = False) -> str:
    """The fingerprints would let any reader confirm a guessed training request."""
    staying = [] if with_fingerprints else [FINGERPRINTS]
    upload = "hf upload" if with_fingerprints else f"hf upload --exclude {FINGERPRINTS}"
    kept = f"The model is in {folder}, and `{upload}` can send it from there."
    try:
        api = HfApi()
        address = api.create_repo(name, private=private, exist_ok=True)
        # A repository that exists keeps its visibility and its files.
        repository = api.model_info(address.repo_id)
        if private and not repository.private:
            raise InputError(
                f"push={name}: the repository exists and is public, so nothing was uploaded. Make it private on the "
                f"Hub, name another, or add private=false. {kept}"
            )
        names = [file.rfilename for file in repository.siblings or ()]
        stale = [file for file in names if _MODEL_FILE.fullmatch(file) and not (folder / file).exists()]
        if stale:
            raise InputError(
                f"push={name}: the repository holds {stale[0]} of another model, which would be loaded with this one, "
                f"so nothing was uploaded. Delete that model on the Hub, or name another repository. {kept}"
            )
        with for_a_service(folder, leave_out=staying) as sent:
            api.upload_folder(repo_id=address.repo_id, folder_path=sent, commit_message="Add the trained model")
    except InputError:
        raise
    except Exception as error:  # The Hub's clients raise many unrelated types for the same few causes.
        raise ServiceError(
            f"push={name} failed ({first_line(error)}). Check the name, and set HF_TOKEN to a token that may write. "
            f"{kept}"
        ) from error
    return f"{address} ({'private' if repository.private else 'public'})"
