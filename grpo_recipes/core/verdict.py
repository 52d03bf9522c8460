"""What a judge or a reward finds about one completion."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """A judge's or a reward's finding. `lenient` forgives the format; `mistake` names the kind of error.

    As a reward it counts 1 if it is correct, and otherwise its partial `credit`.
    """

    correct: bool
    lenient: bool | None = None
    name_match: bool | None = None
    mistake: str | None = None
    credit: float = 0.0
    # Whether an episode made a write that it should not have made. None where that is not judged.
    harmful: bool | None = None
    # A model's own words for its finding.
    reason: str | None = None
