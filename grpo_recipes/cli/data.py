"""The verb `data`: the usable examples, as JSON Lines."""

import json
import sys
import tempfile
from typing import TextIO

from grpo_recipes.cli.command import Command
from grpo_recipes.cli.records import reserved_output
from grpo_recipes.config.schema import Augment
from grpo_recipes.core.errors import InputError
from grpo_recipes.core.example import Collection, example_json
from grpo_recipes.data.augment import derive_rows
from grpo_recipes.data.collecting import sift, withdrawn_ids
from grpo_recipes.run.run import Run

_SPLITS = ("train", "validation", "test", "earlier")


def data(command: Command) -> int:
    with reserved_output() as records:
        return _print_examples(command, records)


def _print_examples(command: Command, records: TextIO) -> int:
    split, command = command.take("split")
    if split not in (None, *_SPLITS):
        raise InputError(
            f"split={split}: write one of {', '.join(_SPLITS)}. For a split of the source, set dataset.split."
        )
    run = command.compose()
    if not split and run.augment == Augment():
        return _print_as_read(run, records)
    collection = run.load_examples()
    _print_counts(len(collection.examples), collection)
    if split:
        from grpo_recipes.launch.plan import prepare_rows

        examples = [row.example for row in prepare_rows(run, collection).splits.get(split, ())]
    else:
        derived = list(derive_rows(collection.examples, run.augment, run.dataset.split_seed))
        examples = [*collection.examples, *derived]
        if derived:
            note = "A run derives them from its training rows alone, as `data split=train` shows."
            print(f"derived {len(derived)}, which come last. {note}", file=sys.stderr)
    for example in examples:
        print(json.dumps(example_json(example)), file=records)
    return 0


def _print_as_read(run: Run, records: TextIO) -> int:
    """The examples wait in a file and not in memory, since a dataset that is refused at its end must print none."""
    rest = Collection([], [])
    ids = []
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        for example in sift(run.read_items(run.dataset), rest, run.dataset.target, run.dataset.max_bad_share):
            waiting.write(json.dumps(example_json(example)) + "\n")
            ids.append(example.id)
        withdrawn = withdrawn_ids(rest)
        _print_counts(len(set(ids) - withdrawn), rest)
        waiting.seek(0)
        records.writelines(line for name, line in zip(ids, waiting, strict=True) if name not in withdrawn)
    return 0


def _print_counts(kept: int, collection: Collection) -> None:
    lines = [f"kept {kept}", f"dropped {len(collection.dropped)}"]
    lines += [f"  {count} {reason}" for reason, count in collection.dropped_by_reason().most_common()]
    lines += [f"note: {note}" for note in collection.notes]
    lines += [f"warning: {warning}" for warning in collection.warnings]
    lines += [row.detail for row in collection.dropped if row.detail]
    print("\n".join(lines), file=sys.stderr)
