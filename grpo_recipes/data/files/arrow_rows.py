"""Reads Parquet, `save_to_disk` folders and Hub datasets."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from grpo_recipes.core.errors import InputError, first_line, suggestion
from grpo_recipes.data.files.row import Row, WithoutNulls


def parquet_rows(file: Path) -> Iterator[Row]:
    import pyarrow.parquet

    batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=256)
    return _rows(str(file), (values for batch in batches for values in batch.to_pylist(maps_as_pydicts="lossy")))


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "dataset_dict.json").exists() or (folder / "state.json").exists()


def saved_rows(folder: Path, split: str | None) -> Iterator[Row]:
    import datasets

    table = datasets.load_from_disk(str(folder))
    if isinstance(table, dict):
        table = table[choose_split(list(table), split, str(folder))]
    return _rows(str(folder), table)


def choose_split(names: list[str], wanted: str | None, source: str) -> str:
    name = wanted or (names[0] if len(names) == 1 else "train")
    if name not in names:
        raise InputError(f"dataset.split: {source} has no split {name}. {suggestion(name, names)}")
    return name


def hub_rows(name: str, config: str | None, split: str | None, max_rows: int | None) -> Iterator[Row]:
    """With `max_rows` the dataset is streamed, so only its beginning is downloaded."""
    import datasets

    datasets.disable_progress_bars()
    try:
        table = datasets.load_dataset(name, config, split=split or "train", streaming=bool(max_rows))
        yield from _rows(name, itertools.islice(table, max_rows))
    except Exception as error:  # The Hub's clients raise many unrelated types for the same few causes.
        raise hub_failure(name, error) from error


def hub_failure(name: str, error: Exception) -> InputError:
    return InputError(
        f"dataset: {name} is no local file, and could not be loaded from the Hub ({first_line(error)}). If it is "
        "gated, accept its terms on its page and set HF_TOKEN. Or set dataset.path to a local copy."
    )


def _rows(source: str, table: Iterable[object]) -> Iterator[Row]:
    for number, values in enumerate(table):
        yield Row.of(f"{source} row {number}", _without_nulls(values))


def _without_nulls(value: object) -> object:
    """Arrow gives every object the keys of all others in its column, and fills them with nulls."""
    if isinstance(value, dict):
        kept = WithoutNulls({key: _without_nulls(child) for key, child in value.items() if child is not None})
        kept.nulls = tuple(key for key in value if key not in kept)
        return kept
    return [_without_nulls(child) for child in value] if isinstance(value, list) else value
