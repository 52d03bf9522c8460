"""The content of eval.json, eval_samples.jsonl, metrics.jsonl and groups.jsonl. docs/run-folder.md has each key."""

from typing import Any, NotRequired

from pydantic import JsonValue
from typing_extensions import TypedDict

# One step's line. TRL chooses most of its keys.
Metrics = dict[str, Any]


class Review(TypedDict):
    """What the judge of replies found. A reply in the logged words is right with no `reason`."""

    correct: bool
    reason: str | None


class Answer(TypedDict):
    completion: str
    correct: bool
    lenient: bool
    mistake: str | None
    reward: float | None
    rewards: NotRequired[dict[str, float | None]]
    # With eval.samples, whether each sampled completion was correct. It is None where a reward failed.
    sampled: NotRequired[list[bool | None]]
    episode: NotRequired[dict[str, Any]]
    # In a logged conversation, whether the model made a write that it should not have made.
    harmful: NotRequired[bool]
    # Why a reward failed. Such a row is left out of the figures.
    unscored: NotRequired[str]
    words: NotRequired[Review]
    # Only in the untrained model's answer to a test row.
    prompted: NotRequired["PromptedAnswer"]


class PromptedAnswer(TypedDict):
    """The `answer` after so many `examples`. The `digest` tells a sweep's points whether theirs are the same."""

    answer: Answer
    examples: int
    digest: str


class Sample(TypedDict):
    id: str
    split: str
    prompt: str
    answer: JsonValue
    before: Answer | None
    after: Answer


class Span(TypedDict):
    """A piece of a completion. In an episode, tools' results and the user's turns lie between the model's own."""

    by_model: bool
    text: str


class SampledCompletion(TypedDict):
    spans: list[Span]
    correct: bool
    mistake: str | None
    reward: float | None
    rewards: dict[str, float | None]
    # None if the step left it out.
    advantage: float | None


class SampledGroup(TypedDict):
    """`correct` and `size` count the whole group, of which `completions` may be a part."""

    step: int
    id: str
    request: str
    correct: int
    size: int
    # Whether the step learned the row's gold answer.
    guided: bool
    completions: list[SampledCompletion]


class Interval(TypedDict):
    """It has the `mean_reward` in place of the `accuracy` where nothing says what is correct."""

    accuracy: NotRequired[float]
    mean_reward: NotRequired[float]
    low: float
    high: float


def value_of(figure: Interval) -> float:
    return figure["mean_reward"] if "mean_reward" in figure else figure["accuracy"]


class Harm(TypedDict):
    """Of `n` conversations, the `count` that had a harmful write."""

    n: int
    count: int
    share: float
    low: float
    high: float


class Words(Interval):
    """Of the `n` answers that were right but for their words, those whose words were right too."""

    n: int
    correct: int


class Accuracy(Interval):
    words: NotRequired[Words]
    harmful_writes: NotRequired[Harm]
    lenient_accuracy: NotRequired[float]
    correct: NotRequired[int]
    rewards: NotRequired[dict[str, float]]
    pass_at: NotRequired[dict[str, float]]
    unscored_samples: NotRequired[int]


class Gain(TypedDict):
    value: float
    low: float
    high: float
    p: float
    # True if it is a difference in mean reward. Then `fixed` and `broken` count the rows that rose and fell.
    of_reward: NotRequired[bool]
    # A gain that is pooled over seeds has none of these.
    fixed: NotRequired[int]
    broken: NotRequired[int]
    format_only: NotRequired[float]


class SplitResult(TypedDict):
    n: int
    conversations: NotRequired[int]
    before: Accuracy | None
    after: Accuracy
    gain: Gain | None


class Part(SplitResult):
    by: str
    name: str


class EarlierResult(SplitResult):
    """On the test rows of the runs that the model came from."""

    parts: list[Part]
    # The change in the share of whole conversations that have a harmful write.
    harmful_change: NotRequired[Gain]


class PromptedResult(Interval):
    """The untrained model with so many training rows as `examples`, and the trained model's `gain` over it."""

    examples: int
    gain: Gain


class Constant(TypedDict):
    completion: str
    correct: int
    accuracy: float


class StageResult(Interval):
    name: str
    # What to call it, where its name does not say what it does.
    label: NotRequired[str]
    seconds: float
    # Against the entry before it.
    gain: NotRequired[Gain]
    validation: NotRequired[Interval]
    best_step: NotRequired[int]


class StageFigures(TypedDict, total=False):
    best_step: int | None
    stages: list[StageResult]
    # The earlier stage whose model is the result, since it was the best on the validation rows.
    best_stage: str


class Usage(TypedDict):
    """The means for one of the test rows' `conversations`. What was not counted, timed or priced is missing."""

    conversations: int
    replies: float
    input_tokens: NotRequired[float]
    cached_tokens: NotRequired[float]
    output_tokens: NotRequired[float]
    seconds: NotRequired[float]
    reply_seconds_p50: NotRequired[float]
    reply_seconds_p95: NotRequired[float]
    dollars_per_1000: NotRequired[float]


class Served(TypedDict):
    url: str
    model: str
    baseline: str | None
    baseline_url: NotRequired[str]
    usage: NotRequired[Usage]
    baseline_usage: NotRequired[Usage]
    # Where `before` holds a run's own answers, the test rows whose verdict the server changes.
    differing: NotRequired[list[str]]


class Evaluation(SplitResult, StageFigures):
    """The test split's figures are at the top."""

    validation: NotRequired[SplitResult]
    earlier: NotRequired[EarlierResult]
    parts: NotRequired[list[Part]]
    prompted: NotRequired[PromptedResult]
    constant: NotRequired[Constant]
    served: NotRequired[Served]
    # For each teacher, how many of the test rows it wrote.
    synthesized: NotRequired[dict[str, int]]
    unscored: NotRequired[int]
