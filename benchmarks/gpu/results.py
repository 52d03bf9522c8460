"""The results, which are appended to a file as they come, and their summary."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# Replies that differ more in their mean length are not the same work.
_LENGTH_TOLERANCE = 0.1
_HEADINGS = ("part", "micro-batch", "reply", "correct", "generate", "score", "update", "step s", "range", "GB", "ratio")


def append(out: Path, record: Record) -> None:
    with (out / "results.jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")


def read(out: Path, kind: str) -> list[Record]:
    records = map(json.loads, (out / "results.jsonl").read_text(encoding="utf-8").splitlines())
    return [record for record in records if record["kind"] == kind]


def ratio(ours: Record, timings: list[Record]) -> float | None:
    """How many times faster than the quickest of TRL's own ways that did the same work."""
    seconds = [
        other["wall_time"]
        for other in timings
        if not other["shares"]
        and (other["setup"], other["strategy"]) == (ours["setup"], ours["strategy"])
        and abs(other["reply_tokens"] / ours["reply_tokens"] - 1) <= _LENGTH_TOLERANCE
    ]
    return min(seconds) / ours["wall_time"] if seconds and ours["shares"] else None


def summary(out: Path) -> str:
    """It covers all calls that wrote to the folder. Of a part that ran again with the same sizes, the last counts."""
    lines = []
    for model in read(out, "model")[-1:]:
        lines.append(
            f"The model has {model['weights']:,} weights. Of its replies, {model['ended']:.0%} end, "
            f"{model['well_formed']:.0%} are well-formed calls and {model['correct']:.0%} are correct."
        )
    timings = list({(timing["setup"], timing["part"]): timing for timing in read(out, "timing")}.values())
    for setup in dict.fromkeys(timing["setup"] for timing in timings):
        lines += ["", setup, _line(_HEADINGS)]
        lines += [_line(_cells(timing, timings)) for timing in timings if timing["setup"] == setup]
    lines.append("")
    lines += [describe(part) for part in {part["part"]: part for part in read(out, "part")}.values()]
    return "\n".join(lines) + "\n"


def describe(part: Record) -> str:
    return f"{part['part']:<16}{part['status']:<12}{part['seconds']:>5.0f} s  {part['detail']}".rstrip()


def _cells(timing: Record, timings: list[Record]) -> tuple[str, ...]:
    faster = ratio(timing, timings)
    return (
        timing["part"],
        timing["micro_batch"],
        f"{timing['reply_tokens']:.1f}",
        f"{timing['correct']:.0%}",
        *(f"{timing[name]:.2f}" for name in ("generation_time", "scoring_time", "update_time", "wall_time")),
        f"{min(timing['wall_times']):.1f}-{max(timing['wall_times']):.1f}",
        f"{timing['peak_memory_bytes'] / 2**30:.1f}",
        f"{faster:.2f}" if faster else "",
    )


def _line(cells: tuple[str, ...]) -> str:
    return f"{cells[0]:<16}{cells[1]:<13}" + "".join(f"{cell:>10}" for cell in cells[2:])
