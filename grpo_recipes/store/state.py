"""The content of run.json. docs/run-folder.md explains each key."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

Task = Literal["train", "eval"]
RunStatus = Literal["submitted", "running", "finished", "stopped", "failed"]


class StoredModel(TypedDict):
    base: str
    revision: str | None
    adapter: str | None
    fingerprint: str
    earlier_runs: list[str]


class Overlap(TypedDict):
    near_copies: int
    same_answers: int


class DataSummary(TypedDict):
    fingerprint: str
    rows: dict[str, int]
    dropped: dict[str, int]
    mean_prompt_tokens: int
    longest_prompt_tokens: int
    tools_text: str
    overlap: NotRequired[Overlap | None]
    # The training rows' demonstrations, which are no part of `fingerprint`, since GRPO never reads them.
    gold_fingerprint: NotRequired[str | None]
    columns_fingerprint: NotRequired[str | None]


class WeightCounts(TypedDict):
    total: int
    trainable: int
    per_process: int


class UpdateKept(TypedDict):
    """The shares of a stage's update that are in its saved weights, and in those weights once rounded to bfloat16."""

    saved: float
    in_bfloat16: float


class TrialFindings(TypedDict):
    """The lengths of the prompts that it trained and was evaluated on, in ascending order."""

    prompt_tokens: list[int]
    test_tokens: list[int]
    resumed: bool


class StepCounts(TypedDict):
    max_steps: int
    checkpoint: int
    resumed_from_step: int


class StateChanges(TypedDict, total=False):
    """The keys that change while a run goes on. Many are missing until it comes that far."""

    status: RunStatus
    reason: str | None
    phase: str | None
    # It outlasts `phase`, and so says where a run failed.
    last_phase: str
    trial: TrialFindings
    warnings: list[str]
    checkpoint: int
    resumed_from_step: int
    sft: StepCounts
    finished_stages: list[str]
    model_saved: bool
    code: dict[str, str]
    versions: dict[str, str]
    processes: int
    planned_gpu: str | None
    device: str
    dtype: str
    distributed: Literal["none", "ddp", "zero2", "zero3"] | None
    weights: WeightCounts
    # By stage.
    update_kept: dict[str, UpdateKept]
    sandbox: str | None
    share_prompts: bool | None
    share_prompts_reason: str
    # For a shared micro-batch, where the plan has sized it from a GPU's memory.
    micro_batch_tokens: int | None
    peak_memory_bytes: int
    # By TERM/NAME, the calls and tokens of a judge.
    reward_usage: dict[str, int]
    dollars_per_hour: float | None
    wandb_url: str | None
    # What a backend needs to find its job again. Each has keys of its own.
    job: dict[str, Any] | None
    remote_folder: str | None


class RunState(StateChanges):
    format: int
    task: Task
    name: str
    max_steps: int
    model: StoredModel
    baseline: StoredModel | None
    teacher: NotRequired[StoredModel]
    data: DataSummary
    estimated_memory_bytes: int
    wandb_id: str


def models_in(state: RunState) -> dict[str, StoredModel]:
    """Those that the workers load, by their role."""
    models = {"model": state["model"], "baseline": state["baseline"], "teacher": state.get("teacher")}
    return {role: model for role, model in models.items() if model}
