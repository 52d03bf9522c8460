"""Prints a run's training rows, each with its model's greedy reply as the demonstration, right or wrong.

SFT on these is what `method=distill` is compared with.
"""

import dataclasses
import json
import sys
from pathlib import Path

import torch

from grpo_recipes import Run
from grpo_recipes.core.example import example_json
from grpo_recipes.engine import loading
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.evaluation.answerer import ModelAnswerer
from grpo_recipes.run.models import find_model
from grpo_recipes.store.folder import RunFolder

_ROWS_AT_A_TIME = 64


def main(path: str) -> None:
    folder = RunFolder(Path(path))
    run, source, rows = Run.from_folder(folder), find_model(path, None), folder.read_split("train")
    tokenizer = source.load_tokenizer(run)
    model = loading.load_for_answering(run, source, tokenizer, torch.device("cpu"))
    answerer = ModelAnswerer(run, model, tokenizer, MicroBatchLimit(4096))
    for start in range(0, len(rows), _ROWS_AT_A_TIME):
        some = rows[start : start + _ROWS_AT_A_TIME]
        for row, reply in zip(some, answerer.complete(some), strict=True):
            example = dataclasses.replace(row.example, demonstration=[{"role": "assistant", "content": reply.text}])
            print(json.dumps(example_json(example)))


if __name__ == "__main__":
    main(sys.argv[1])
