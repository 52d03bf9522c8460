"""`export`: a run's model, for servers."""

import os
from pathlib import Path

from grpo_recipes.api.runs import RunLike, one_run
from grpo_recipes.backends import control
from grpo_recipes.export.options import Exported, Options
from grpo_recipes.system.triton import hide_unusable_triton


def export(
    run: RunLike,
    destination: str | os.PathLike[str],
    *,
    stage: str | None = None,
    merge: bool = True,
    dtype: str | None = None,
    format: str = "transformers",
    quantize: str | None = None,
    converter: str | os.PathLike[str] | None = None,
    push: str | None = None,
    private: bool = True,
    fingerprints: bool = False,
) -> Exported:
    """The verb `export`, with the same options."""
    hide_unusable_triton()
    from grpo_recipes.export.model import export_model

    folder = one_run(run, "export")
    options = Options(
        stage=stage,
        merge=merge,
        dtype=dtype,
        format=format,
        quantize=quantize,
        converter=os.fspath(converter) if converter else None,
        push=push,
        private=private,
        fingerprints=fingerprints,
    )
    if stage:
        control.fetch_stage(folder, stage)
    return export_model(folder, Path(destination).expanduser().absolute(), options)
