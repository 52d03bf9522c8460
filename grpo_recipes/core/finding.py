"""What a check finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """`topic` marks a refusal that may be mistaken, which `check.ignore` turns into a warning."""

    text: str
    refuses: bool = True
    topic: str | None = None


def warning(text: str) -> Finding:
    return Finding(text, refuses=False)
