"""What a run's rewards ask of its rows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RewardNeeds:
    """By default the rewards are ours, and need nothing but the answer in the form that their task gives it."""

    # A reward may read any column.
    columns: bool = False
    # The columns that a reward is known to read.
    named: tuple[str, ...] = ()
    # No reward belongs to one of our tasks.
    own: bool = False
    # Beyond that, one was written for another library or is a model, and so expects the prompt as it was written.
    foreign: bool = False
    # The run has live tools, so the tools that a row lists are ones to run.
    episodes: bool = False
    # An environment sets the task or judges it, so a row needs neither an answer nor a prompt.
    environment: bool = False
    # A reward judges the final answer that a reply marks, so the prompt must ask for the mark.
    marked_answers: bool = False
    # A reward judges whole conversations, so a log gives one row for each and not for each turn.
    conversations: bool = False
