"""The checks that a row must pass, in their order."""

from enum import Enum


class Check(Enum):
    """The value says what was wrong with the rows that the check removed."""

    WHOLE_REPLY = "the teacher's reply was cut off or withheld"
    READABLE = "the teacher's reply was not in the form that was asked for"
    SCHEMA = "a call broke its tool's schema"
    RUNS = "a call failed when it ran"
    DEPENDENT = "no call used a lookup's result"
    EFFECT = "doing nothing would have been right"
    WORDS = "the text was no plain request or reply"
    GROUNDED = "an argument was not in the request or an earlier result"
    WITHHELD = "the request had the value that it should lack"
    NEW = "the request was a near-copy of another"
    SOLVED = "the teacher did not solve the request again"
    JUDGED = "the judge did not accept the episode"


class Removed(Exception):
    """`detail` is the teacher's or a tool's text, for the person who wonders why."""

    def __init__(self, check: Check, detail: object = "") -> None:
        self.check = check
        self.detail = " ".join(str(detail).split())[:200]
        super().__init__(check.value)
