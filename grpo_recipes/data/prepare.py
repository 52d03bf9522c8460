"""Turns a dataset's examples into the rendered splits that a run folder stores."""

import functools
import hashlib
import json
import math
import statistics
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from grpo_recipes.chat.forms import as_plain_text
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
from grpo_recipes.config.schema import Settings
from grpo_recipes.core.conversation import is_conversation
from grpo_recipes.core.errors import NO_ROWS_YET, InputError
from grpo_recipes.core.example import Collection, Dropped, Example, RenderedExample, portable_answer
from grpo_recipes.data.augment import derive_rows
from grpo_recipes.data.demonstrations import limit_demonstrations
from grpo_recipes.data.earlier import repeats
from grpo_recipes.data.families import families, first_request
from grpo_recipes.data.overlap import measure_overlap
from grpo_recipes.data.splits import Splits, split_examples
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.state import DataSummary, Overlap

TOO_LONG = "prompt too long (prompt.max_tokens)"
TESTED_EARLIER = "tested by an earlier run (eval.earlier)"


@dataclass(frozen=True)
class PreparedData:
    """`prompt_tokens` has the sorted lengths of the prompts in use."""

    splits: dict[str, list[RenderedExample]]
    dropped: Collection
    prompt_tokens: list[int]
    tools_text: str
    fingerprint: str

    @property
    def examples(self) -> list[Example]:
        return [row.example for rows in self.splits.values() for row in rows]

    @property
    def mean_prompt_tokens(self) -> int:
        return round(statistics.fmean(self.prompt_tokens))

    @property
    def longest_prompt_tokens(self) -> int:
        return self.prompt_tokens[-1]

    @functools.cached_property
    def overlap(self) -> Overlap | None:
        test = [row.example for row in self.splits["test"]]
        train = [row.example for row in self.splits["train"]]
        return measure_overlap(test, train) if test and train else None

    @property
    def gold_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for row in self.splits["train"]:
            digest.update(json.dumps(row.example.demonstration).encode())
        return digest.hexdigest()[:16]

    @property
    def columns_fingerprint(self) -> str:
        digest = hashlib.sha256()
        for example in self.examples:
            digest.update(json.dumps(example.columns).encode())
        return digest.hexdigest()[:16]

    def without(self, split: str) -> "PreparedData":
        if split not in self.splits:
            return self
        splits = {name: rows for name, rows in self.splits.items() if name != split}
        return replace(self, splits=splits, fingerprint=_fingerprint(splits))

    def summary(self) -> DataSummary:
        return {
            "fingerprint": self.fingerprint,
            "rows": {name: len(rows) for name, rows in self.splits.items()},
            "dropped": dict(self.dropped.dropped_by_reason()),
            "mean_prompt_tokens": self.mean_prompt_tokens,
            "longest_prompt_tokens": self.longest_prompt_tokens,
            "tools_text": self.tools_text,
            "overlap": self.overlap,
            "gold_fingerprint": self.gold_fingerprint,
            "columns_fingerprint": self.columns_fingerprint,
        }


def prepare_data(
    settings: Settings,
    collection: Collection,
    tokenizer: Any,
    seen_before: Set[str],
    for_training: bool,
    test_source: Collection | None = None,
    text: str | None = None,
    measured_rows: int | None = None,
    earlier: Sequence[Example] = (),
) -> PreparedData:
    """With a `test_source`, the test rows come from it, and the other splits from `collection`.

    `seen_before` has the fingerprints of what the model was trained on. `text` is the tools' text that a run stored.
    Without a tokenizer, a prompt is only a transcript, and none is too long. Beyond `measured_rows`, prompts are
    taken to fit and are left empty, which will do only for a plan that is not launched.
    `earlier` are the test rows of earlier runs. They become a split of their own, and are not trained on.
    """
    sources = [collection, test_source] if test_source else [collection]
    examples = [example for source in sources for example in source.examples]
    text = text or tools_text(settings, examples)
    prompts = _Prompts(settings, tokenizer, text, measured_rows)

    earlier = list(filter(prompts.fits, earlier))
    only_tested = repeats(earlier, collection.examples)

    # Draw the splits. Validation rows that nobody asked for give way if a step cannot be filled.
    sizes = _held_out_sizes(settings, collection, test_source, for_training)
    least_train = settings.batch.prompts if for_training else 0
    draw = functools.partial(
        _draw, settings, collection, test_source, prompts.fits, seen_before, only_tested, for_training
    )
    splits, tested_elsewhere = draw(sizes)
    if sizes.only_for_stages and len(splits.train) < least_train:
        splits, tested_elsewhere = draw(replace(sizes, validation=0))
    if not sizes.are_met_by(splits) or len(splits.train) < least_train:
        held_out = sizes.test + sizes.validation
        message = _shortage(settings, len(examples), len(prompts.too_long), held_out, len(splits.train), for_training)
        if seen_before:
            message += " Rows that the model was trained on cannot be held out."
        if only_tested:
            message += f" {len(only_tested)} rows were tested by an earlier run, and are not trained on (eval.earlier)."
        raise InputError(message)

    # Add the derived rows. A list keeps them alive, since `prompts` knows them by their addresses.
    marked = limit_demonstrations(splits.train, settings)
    derived = list(derive_rows(marked, settings.augment, settings.dataset.split_seed))
    splits = replace(splits, train=[*splits.train, *filter(prompts.fits, derived)])

    # Give each row its prompt, and say what was left out.
    rendered = {name: [prompts.rendered(row) for row in rows] for name, rows in vars(splits).items()}
    for number, row in enumerate(marked):
        rendered["train"][number] = replace(rendered["train"][number], example=row)
    if earlier:
        rendered["earlier"] = [prompts.rendered(row) for row in earlier]
    in_use = [*splits.test, *splits.validation, *splits.train, *earlier]
    lengths = prompts.lengths(in_use)
    notes = [note for source in sources for note in source.notes]
    if len(lengths) < len(in_use):
        notes.append(f"only {len(lengths)} prompts were measured here; a launch measures all, and drops the long ones")
    dropped = [row for source in sources for row in source.dropped] + [*prompts.too_long.values(), *tested_elsewhere]
    left_out = only_tested - set(map(id, splits.test))
    dropped += [Dropped(row.id, TESTED_EARLIER) for row in collection.examples if id(row) in left_out]
    return PreparedData(
        splits=rendered,
        dropped=Collection([], dropped, notes),
        prompt_tokens=sorted(lengths) or [0],
        tools_text=text,
        fingerprint=_fingerprint(rendered),
    )


class _Prompts:
    """Renders and measures the rows that a split asks about. It knows them by identity: two sources may share ids."""

    def __init__(self, settings: Settings, tokenizer: Any, text: str, measured_rows: int | None) -> None:
        self._render = PromptRenderer(tokenizer, settings, text).render if tokenizer else _transcript
        self._tokenizer = tokenizer
        self._max_tokens = settings.prompt.max_tokens
        self._measured_rows = measured_rows
        self._texts: dict[int, str] = {}
        self._lengths: dict[int, int] = {}
        # By a conversation's first message, its shortest prompt that was too long. All later turns are longer still.
        self._outgrown: dict[int, Example] = {}
        self.too_long: dict[int, Dropped] = {}

    def fits(self, example: Example) -> bool:
        if self._measured_rows and len(self._texts) >= self._measured_rows:
            return True
        earlier = self._outgrown.get(id(example.messages[0]))
        if earlier and _continues(example, earlier):
            self.too_long[id(example)] = Dropped(example.id, TOO_LONG)
            return False
        prompt = self._render(example)
        length = len(encode_prompts(self._tokenizer, [prompt])[0]) if self._tokenizer else 0
        if length > self._max_tokens:
            self.too_long[id(example)] = Dropped(example.id, TOO_LONG)
            self._outgrown[id(example.messages[0])] = example
            return False
        self._texts[id(example)] = prompt
        self._lengths[id(example)] = length
        return True

    def rendered(self, example: Example) -> RenderedExample:
        return RenderedExample(example, self._texts.get(id(example), ""))

    def lengths(self, examples: list[Example]) -> list[int]:
        """Of those that were measured."""
        return [self._lengths[id(example)] for example in examples if id(example) in self._lengths]


@dataclass(frozen=True)
class _Sizes:
    """The rows to hold out, and the fewest that will do. A size that nobody asked for shrinks to what there is."""

    test: int
    least_test: int
    validation: int
    least_validation: int
    only_for_stages: bool = False

    def are_met_by(self, splits: Splits) -> bool:
        return len(splits.test) >= self.least_test and len(splits.validation) >= self.least_validation


def _held_out_sizes(
    settings: Settings, collection: Collection, test_source: Collection | None, for_training: bool
) -> _Sizes:
    given = settings.eval
    rows = len(collection.examples)
    if given.size is None:
        test = min(given.max_size, len(test_source.examples) if test_source else rows // 5)
        least_test = min(test, 1)
    else:
        test = least_test = given.size
    if given.validation_size is not None:
        return _Sizes(test, least_test, given.validation_size, given.validation_size)
    if settings.origin.sweep or given.keep_best:
        validation = min(test, rows // 5)
        return _Sizes(test, least_test, validation, min(validation, 1))
    if for_training and given.keep_best_stage and len(settings.method.stages) > 1:
        # A choice among a few stages needs fewer rows than one among many steps or points.
        return _Sizes(test, least_test, min(math.ceil(test / 2), rows // 10), 0, only_for_stages=True)
    return _Sizes(test, least_test, 0, 0)


def _draw(
    settings: Settings,
    collection: Collection,
    test_source: Collection | None,
    fits: Callable[[Example], bool],
    seen_before: Set[str],
    only_tested: Set[int],
    for_training: bool,
    sizes: _Sizes,
) -> tuple[Splits, list[Dropped]]:
    """The splits, and the rows that are left out because eval.dataset tests them."""
    split = functools.partial(
        split_examples,
        seed=settings.dataset.split_seed,
        fits=fits,
        seen_before=seen_before,
        only_tested=only_tested,
        by=settings.dataset.split_by,
        placements=collection.placements,
        validation_size=sizes.validation,
        validates_on_seen=sizes.only_for_stages,
        train_size=settings.dataset.train_size if for_training else 0,
    )
    if not (settings.eval.dataset and test_source):
        return split(collection.examples, test_size=sizes.test), []
    by = "conversation" if settings.dataset.split_by == "tool" else settings.dataset.split_by
    test = split(
        test_source.examples,
        seed=settings.eval.dataset.split_seed,
        by=by,
        placements=test_source.placements,
        test_size=sizes.test,
        validation_size=0,
        train_size=0,
    ).test
    both = [*test, *collection.examples]
    names = list(map(first_request, both)) if by == "first_request" else families(both)
    taken = set(names[: len(test)])
    theirs = list(zip(collection.examples, names[len(test) :], strict=True))
    rest = [row for row, name in theirs if name not in taken]
    left_out = [Dropped(row.id, "also in eval.dataset") for row, name in theirs if name in taken]
    return replace(split(rest, test_size=0), test=test), left_out


def stored_data(folder: RunFolder, tokenizer: Any, for_training: bool) -> PreparedData:
    summary = folder.read_state()["data"]
    splits = {name: folder.read_split(name) for name in summary["rows"]}
    if _fingerprint(splits) != summary["fingerprint"]:
        raise InputError(f"{folder.data} does not hold the rows that the run stored there. Restore its files.")
    if not for_training:
        splits["train"] = []
    prompts = [row.prompt for rows in splits.values() for row in rows]
    lengths = sorted(map(len, encode_prompts(tokenizer, prompts))) if prompts and tokenizer else [0]
    dropped = [Dropped("", reason) for reason, count in summary["dropped"].items() for _ in range(count)]
    return PreparedData(splits, Collection([], dropped), lengths, summary["tools_text"], _fingerprint(splits))


def _continues(example: Example, earlier: Example) -> bool:
    count = len(earlier.messages)
    is_later = len(example.messages) > count and example.messages[count - 1] is earlier.messages[-1]
    return is_later and example.tools is earlier.tools


def _transcript(example: Example) -> str:
    tools = [f"tool: {json.dumps(tool, ensure_ascii=False)}" for tool in example.tools]
    return "\n".join(
        [*tools, *(f"{turn['role']}: {turn['content']}" for turn in as_plain_text(example.messages, "hermes"))]
    )


def _shortage(settings: Settings, rows: int, too_long: int, held_out: int, train: int, for_training: bool) -> str:
    sentence = f"The dataset's {rows} rows are too few to hold out {held_out} (eval.size, eval.validation_size)"
    if for_training:
        sentence += (
            f" and fill a step: {train} are left for training (dataset.train_size={settings.dataset.train_size}), "
            f"and batch.prompts_per_step={settings.batch.prompts}"
        )
    sentence += ". Change these, or add rows. Rows of one conversation, dataset.split_by or split_column go together."
    if settings.tools.use or settings.dataset.options.get("tools"):
        sentence += f" {NO_ROWS_YET}"
    if too_long:
        sentence += f" {too_long} prompts are longer than prompt.max_tokens={settings.prompt.max_tokens}."
    return sentence


def _fingerprint(splits: dict[str, list[RenderedExample]]) -> str:
    digest = hashlib.sha256()
    for name, rows in splits.items():
        for row in rows:
            answer = row.example.answer
            # A replay's changes may hold the time, and the same log must give the same rows.
            known = answer["logged_calls"] if is_conversation(answer) else portable_answer(answer)
            digest.update(json.dumps([name, row.example.id, row.prompt, known]).encode())
            if row.example.user_turns:
                digest.update(json.dumps(row.example.user_turns).encode())
            if row.example.checked_only:
                digest.update(b"checked only")
    return digest.hexdigest()[:16]
