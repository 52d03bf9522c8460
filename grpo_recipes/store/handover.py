"""A saved model as it may go to a service, without what tells of this machine."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from grpo_recipes.store.files import read_json, write_json


@contextmanager
def for_a_service(model: Path, leave_out: Collection[str] = ()) -> Iterator[Path]:
    """A folder of links to the model's files. An adapter in it names its base only if that is on the Hub."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in model.iterdir():
            if file.is_file() and file.name not in leave_out:
                Path(scratch, file.name).symlink_to(file.absolute())
        adapter = Path(scratch, "adapter_config.json")
        if adapter.exists():
            config = read_json(adapter)
            if Path(config.get("base_model_name_or_path") or "").is_absolute():
                # This replaces the link, and leaves the model's own file alone.
                write_json(adapter, config | {"base_model_name_or_path": None})
        yield Path(scratch)
