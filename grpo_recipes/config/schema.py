"""The typed settings. Their defaults are the bottom layer of every composition.

A stored config that lacks a setting gets its default too, unless store/migrate.py names another value.
"""

import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from grpo_recipes.core.forms import ApiAddress, form

LEAST_PROMPTS = 16
_DISTILL = "grpo_recipes.training.distill.Distill"
_LABELS = {"grpo_recipes.training.rejection.Rejection": "rejection sampling", _DISTILL: "distillation"}


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Positive = Annotated[int, BeforeValidator(_not_a_boolean), Field(ge=1)]
Count = Annotated[int, BeforeValidator(_not_a_boolean), Field(ge=0)]
Seed = Annotated[Count, Field(lt=2**31)]
Share = Annotated[float, BeforeValidator(_not_a_boolean), Field(ge=0, le=1)]
Dollars = Annotated[float, BeforeValidator(_not_a_boolean), Field(ge=0)]
Text = Annotated[str, Field(min_length=1)]
StageName = Annotated[str, form(r"[a-z][a-z0-9_]*", "a lower-case letter, and then such letters, digits or _")]
ProjectName = Annotated[str, form(r"[^/\\#?%:]{1,128}", "1 to 128 characters, and none of / \\ # ? % :")]
ArgumentName = Annotated[str, form(r".+\.[^.]+", "a tool and one of its arguments, as in create_ticket.summary")]
VariableName = Annotated[str, form(r"[A-Z_][A-Z0-9_]*", "the name of an environment variable")]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Target(Section):
    """Names a function or class. Keys that the section does not define are that target's keyword arguments."""

    model_config = ConfigDict(extra="allow")

    target: Text = Field(alias="_target_")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Model(Section):
    id: Text = Field(description="A Hub name, a model or adapter folder, or an earlier run's folder.")
    revision: Text | None = Field(None, description="A Hub branch, tag or commit.")
    dtype: Literal["auto", "fastest", "float32", "bfloat16"] = Field(
        "auto", description="`auto` computes in bfloat16 on GPUs that have it, and `fastest` also on such CPUs."
    )
    quantization: Literal["none", "8bit", "4bit"] = Field("none", description="Load the weights with bitsandbytes.")
    attention: Text = Field("sdpa", description="The `attn_implementation` of transformers.")
    thinking: bool = Field(False, description="The chat template's `enable_thinking`, in training and evaluation.")
    chat_template: Text | None = Field(None, description="A Jinja file, or its text, to use in place of the model's.")


SplitBy = Literal["conversation", "tool", "first_request"]


class Dataset(Target):
    train_size: Positive | None = Field(None, description="At most this many training rows; null takes all.")
    demonstrations: Count | None = Field(
        None, description="Only this many training rows keep a gold answer to learn. The others are checked only."
    )
    split_seed: Seed = Field(42, description="Chooses the held-out and training rows, independently of `seed`.")
    split_by: SplitBy = Field("conversation", description="What stays on one side of the split.")
    max_bad_share: float = Field(0.1, ge=0, le=1, description="With a larger share of bad rows, the run is refused.")
    pseudonymize: bool = Field(False, description="Replace e-mail addresses, phone numbers and card numbers.")


class Augment(Section):
    """Each share of the training rows gets a changed copy."""

    decline: Share = Field(0, description="Without the right tool, so that the answer is to call none.")
    distractors: Share = Field(0, description="With further tools, taken from other training rows.")
    distractor_tools: Positive = Field(2, description="How many tools such a copy gains.")
    reorder: Share = Field(0, description="With its tools in another order.")
    mask_names: Share = Field(0, description="With meaningless names for the tools and their parameters.")
    first_token_weight: float = Field(
        1, gt=0, allow_inf_nan=False, description="In SFT, the weight of the token that opens a call or words."
    )


class Prompt(Section):
    max_tokens: Positive = Field(2048, description="A longer prompt is dropped and counted, never cut.")
    tools_text: Annotated[str, form(r".*\{tools\}.*", "a text with {tools} where the tools go")] | None = Field(
        None, description="Your own system text, with `{tools}` where the tools go."
    )
    tool_style: Literal["auto", "native", "schema", "brief"] = Field(
        "auto", description="Who lists the tools: the model's template (`native`), or our system text."
    )
    plain_schemas: bool = Field(True, description="Rewrite `$ref` and unions for a template that would hide them.")
    keep_empty_thinking: bool = Field(
        True, description="With live tools, earlier replies keep an empty thinking block that the template would drop."
    )
    date: datetime.date = Field(datetime.date(2026, 1, 1), description="The date for templates that print today's.")


class RewardTerm(Target):
    weight: float = Field(1.0, description="Its factor in the total reward.")
    slow: bool = Field(False, description="Score several completions at a time, in threads.")


class Reward(Section):
    terms: dict[str, RewardTerm] = Field(description="The reward functions, by their name in metrics.")
    judge: Target | None = Field(
        None, description="Decides what is correct. With none, the first term that applies must give 1 or more."
    )
    workers: Positive | None = Field(
        None, description="Threads for slow terms; null is a process's share of the cores."
    )
    call_syntax: str = Field("auto", description="How the model writes a call; `auto` asks its chat template.")
    strict: bool = Field(True, description="Only what a server would hand over as a call counts as one.")
    free_text: list[ArgumentName] = Field([], description="Arguments that may be worded freely, each as TOOL.ARGUMENT.")
    credit_wrong_calls: bool | None = Field(
        None, description="Credit a wrong tool for being listed, and a needless call for its form; null: unless strict."
    )
    marked_answers: bool = Field(
        True, description="Prompts ask for a marked final answer, and an answer within a sentence is not correct."
    )
    measure: Literal["auto", "accuracy", "reward"] = Field(
        "auto", description="What the verdict is on. `auto` takes the mean reward where nothing says what is correct."
    )
    completions_as: Literal["auto", "text", "messages"] = Field(
        "auto", description="For a function in TRL's form. `auto` gives text where the column `prompt` is text."
    )
    timeout_seconds: float = Field(300, gt=0, description="How long one call of a term or of the judge may take.")
    retries: Count = Field(6, description="How often a call that failed is repeated, after ever longer waits.")
    retry_seconds: float = Field(1, ge=0, description="The first of those waits.")


class Tool(Target):
    price: float = Field(0, ge=0, description="What one call costs, in dollars, for the reward.")
    timeout_seconds: float = Field(30, gt=0, description="After this, the model is told that the call timed out.")


class Tools(Section):
    use: dict[str, Tool] = Field({}, description="The live tools, by name. With any, a completion is an episode.")
    writes: list[Text] | None = Field(
        None,
        description="In logged conversations, all tools that change something. With null, the tools say.",
    )
    max_turns: Positive = Field(10, description="The model's replies to one turn of the user's, with the answer.")
    final_reply: bool = Field(True, description="With false, calls that succeed end the turn, with no reply in words.")
    max_turn_tokens: Positive | None = Field(None, description="Caps one reply, within trainer.max_completion_length.")
    max_calls_per_turn: Positive = Field(4, description="Further calls in one reply are refused.")
    max_output_chars: Positive = Field(2000, description="A tool's output is cut to this.")
    straggler_seconds: float | None = Field(
        2, gt=0, description="When no call has ended for this long, the other episodes go on. With null they wait."
    )


class Sandbox(Section):
    kind: Literal["auto", "bubblewrap", "wasm", "unconfined"] = Field(
        "auto", description="`auto` takes the first of bubblewrap and wasm that works, and never `unconfined`."
    )
    seconds: Positive = Field(5, description="CPU time for one program. It may wait for twice as long again.")
    memory_mb: Annotated[Positive, Field(ge=64)] = Field(512, description="Memory for one program.")
    output_kb: Positive = Field(256, description="What one program may print.")


class Lora(Section):
    r: Positive = Field(16, description="The adapter's rank.")
    alpha: Positive = Field(32, description="The update is scaled by alpha / r.")
    target_modules: Text | list[Text] = Field("all-linear", description="As in PEFT's `LoraConfig`.")


class Strategy(Section):
    lora: Lora | None = Field(None, description="Train an adapter; null trains every weight.")
    deepspeed: dict[str, Any] | None = Field(
        None, description="A DeepSpeed config for ZeRO-2 or ZeRO-3; null uses DDP."
    )
    reference_8bit: bool = Field(False, description="With `strategy=full`, load the reference model in 8 bits.")
    saved_dtype: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="Under ZeRO in bfloat16. `auto` takes float32 if bfloat16 loses a tenth of the update.",
    )


class Method(Section):
    stages: dict[StageName, Target] = Field(
        # A factory keeps it out of `defaults`, from where Hydra would merge it into every method.
        default_factory=lambda: {"grpo": Target(_target_="grpo_recipes.training.grpo.Grpo")},
        min_length=1,
        description="The stages of training, by name. Each starts from the model of the one before.",
    )

    def label(self, stage: str) -> str | None:
        """Some methods run under the name `grpo`, and people must not be told that they were GRPO."""
        section = self.stages.get(stage)
        return _LABELS.get(section.target) if section else None

    @property
    def distills(self) -> bool:
        return any(section.target == _DISTILL for section in self.stages.values())

    @property
    def reward_weight(self) -> float:
        """Under distillation, the factor of the reward's advantage."""
        options = next(section.options for section in self.stages.values() if section.target == _DISTILL)
        return options.get("reward_weight", 0)


class Backend(Target):
    processes: Positive | None = Field(None, description="Processes per node; null is one per GPU, or 1 on a CPU.")
    nodes: Positive = Field(1, description="Machines.")
    gpu_memory_gb: float | None = Field(None, gt=0, description="A GPU's memory, where the backend cannot know it.")
    price_per_hour: float | None = Field(None, ge=0, description="In dollars, of one node, for the estimated cost.")
    dry_run: bool = Field(False, description="Print what would be started; write and start nothing.")
    max_parallel: Positive = Field(1, description="A sweep's remote jobs at one time. Local points take turns.")


class Batch(Section):
    prompts_per_step: Positive | Literal["auto"] = Field(
        "auto", description="Prompts per optimizer step, over all devices. `auto` is 16 for each, where rows allow."
    )
    per_device: Positive | None = Field(
        None, description="Caps the completions in a micro-batch. With null: 2, or no cap when sharing."
    )
    max_tokens: Positive | None = Field(
        None, description="Caps the tokens in a shared micro-batch. With null: by the GPU's memory."
    )
    draw: Literal["auto", "adaptive", "epochs"] = Field(
        "auto", description="`adaptive` draws rows by what they can teach. `auto` does so if they have several parts."
    )
    rehearsed: Count = Field(0, description="Gold answers that each GRPO step learns too, so that they are kept.")
    refill_rounds: Count = Field(0, description="How often a step may draw new prompts for its groups without signal.")
    revisit_solved: Annotated[Share, Field(gt=0)] = Field(
        1, description="The chance that a row is used when its turn comes, if its last group was all correct."
    )

    @property
    def prompts(self) -> int:
        """Those of a step. Until the plan has settled `auto`, the least that it can choose."""
        return LEAST_PROMPTS if self.prompts_per_step == "auto" else self.prompts_per_step


class Decoding(Section):
    draft_tokens: Annotated[Count, Field(le=64)] = Field(
        11, description="The most guessed tokens that one pass checks for a row. They never change what is sampled."
    )
    candidates: Annotated[Count, Field(ge=2, le=256)] | None = Field(
        None, description="Training samples among at most this many likeliest tokens, and its loss counts only those."
    )
    compile: bool = Field(False, description="Compile the passes that sample for training, with CUDA graphs on a GPU.")


class ModelPrice(Section):
    """What a served model costs, by the token or by the hour."""

    input: Dollars | None = Field(None, description="Dollars for a million input tokens.")
    output: Dollars | None = Field(None, description="Dollars for a million output tokens, with reasoning.")
    cached_input: Dollars | None = Field(None, description="The same for cached input; null is the price of `input`.")
    per_hour: Dollars | None = Field(None, description="Dollars for an hour of your own server, in place of these.")


class Evaluation(Section):
    size: Count | None = Field(None, description="Test rows; 0 skips evaluation; null is a fifth, up to max_size.")
    # These confirm a gain of about 3 points, where 256 rows need 7.
    max_size: Positive = Field(1000, description="The most test rows that a null `size` takes.")
    validation_size: Count | None = Field(
        None, description="Rows to choose by. With null there are some if a stage, a step or a sweep's point is chosen."
    )
    every_steps: Positive | None = Field(None, description="Also evaluate this often during training.")
    keep_best: bool = Field(False, description="The result is the step and stage that do best on the validation rows.")
    keep_best_stage: bool = Field(True, description="The result is the stage that does best on the validation rows.")
    prompted_examples: Count | None = Field(
        None, description="Examples for the baseline `prompted`. 0 skips it; null is 32, or one for each tool."
    )
    samples: Count = Field(0, description="Also samples this many completions for each held-out row, for pass@k.")
    batch_size: Positive = Field(32, description="Prompts that one device decodes at a time.")
    dataset: Dataset | None = Field(None, description="Takes the test rows from this dataset: `eval.dataset=bfcl`.")
    earlier: bool = Field(True, description="A run that continues another also tests on that run's test rows.")
    min_accuracy: Share | None = Field(None, description="A gate: a lower accuracy on the test rows exits with 4.")
    no_worse: bool = Field(False, description="A gate: a model that is worse or has regressed exits with 4.")
    baseline: Text | None = Field(None, description="For the verb `eval`: the model to compare with.")
    endpoint: ApiAddress | None = Field(
        None, description="For the verb `eval`: the URL of an OpenAI-compatible server, which ends in /v1."
    )
    key_variable: VariableName | None = Field(
        None, description="The variable with that server's key. With null, only OpenAI gets one: OPENAI_API_KEY."
    )
    max_tokens: Positive | None = Field(
        None, description="Caps one reply, with its reasoning. With null, only a run's own model has one: the run's."
    )
    concurrency: Positive = Field(8, description="Requests to that server at one time.")
    retries: Count = Field(5, description="How often a request that failed is sent again.")
    timeout_seconds: float = Field(300, gt=0, description="How long one request may take, with its whole reply.")
    request: dict[str, Any] = Field({}, description="Fields to add to each request. A null leaves one of ours out.")
    price: ModelPrice = ModelPrice()
    baseline_endpoint: ApiAddress | None = Field(None, description="The baseline's server, if it has another.")
    baseline_key_variable: VariableName | None = Field(None, description="As `key_variable`, for that server.")
    baseline_request: dict[str, Any] = Field({}, description="As `request`, for that server.")
    baseline_price: ModelPrice = ModelPrice()


class Teacher(Section):
    model: Text | None = Field(
        None, description="What `method=distill` learns from. For `synthesize`, null is the server's only model."
    )
    endpoint: ApiAddress | None = Field(None, description="The URL of its OpenAI-compatible server, which ends in /v1.")
    key_variable: VariableName | None = Field(
        None, description="The variable with that server's key. With null, only OpenAI gets one: OPENAI_API_KEY."
    )
    max_tokens: Positive = Field(2048, description="Caps one of the teacher's replies, with its reasoning.")
    concurrency: Positive = Field(8, description="Tasks that the teacher works on at one time.")
    retries: Count = Field(5, description="How often a request to the teacher is sent again after a failure.")
    timeout_seconds: float = Field(300, gt=0, description="How long the teacher may take for one reply.")
    request: dict[str, Any] = Field({}, description="Fields to add to each request. A null leaves one of ours out.")
    input_price: float | None = Field(None, ge=0, description="In dollars, of a million tokens that the teacher reads.")
    output_price: float | None = Field(None, ge=0, description="In dollars, of a million tokens that it writes.")


class CollapseGuard(Section):
    enabled: bool = Field(True, description="Stop when completions are cut off and none is correct.")
    from_step: Positive = Field(2, description="The first step that counts.")
    clipped_ratio: float = Field(0.9, gt=0, le=1, description="The share of cut-off completions that counts.")
    patience: Positive = Field(10, description="Such steps in a row.")
    spare_improving: bool = Field(True, description="Go on while any reward is still rising.")


class NoSignalGuard(Section):
    enabled: bool = Field(True, description="Stop when no group's rewards differ.")
    patience: Positive = Field(25, description="Such steps in a row.")


class Guards(Section):
    collapse: CollapseGuard = CollapseGuard()
    no_signal: NoSignalGuard = NoSignalGuard()


class Check(Section):
    ignore: list[Literal["memory", "disk", "rewards", "code", "personal"]] = Field(
        [], description="Refusals that should only warn: of an estimate, a sample or edited code."
    )
    trial_minutes: float = Field(30, gt=0, le=24 * 60, description="The time limit of `check trial=true`.")


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"] = Field(
        "auto", description="`auto` follows WANDB_MODE. Without that it is online with a login, and else disabled."
    )
    project: ProjectName = Field("grpo-recipes", description="In W&B.")
    entity: Text | None = Field(None, description="A team or user; null is the login's default.")
    tags: list[Annotated[str, Field(min_length=1, max_length=64)]] = Field([], description="For filtering in W&B.")
    group: Text | None = Field(None, description="With null: the sweep's name.")
    name: Text | None = Field(None, description="With null: the run folder's name.")
    log_model: bool = Field(False, description="Store the trained model as an artifact.")
    log_text: bool = Field(False, description="Also send prompts, answers and transcripts, and not only figures.")


class Origin(Section):
    """How the run was composed. It is recorded, never set."""

    overrides: list[str] = []
    choices: dict[str, str] = {}
    config_dir: str | None = None
    config_name: str = "config"
    working_dir: str | None = None
    sweep: str | None = None


class Settings(Section):
    output_dir: Text = Field(description="The run folder. The same command with the same folder resumes.")
    seed: Seed = Field(42, description="Seeds the adapter, the order of prompts and sampling.")
    share_prompts: Literal["auto", True, False] = Field(
        "auto", description="Compute each prompt once; `false` is stock TRL."
    )
    checkpoint_minutes: float | None = Field(
        None, gt=0, description="The time between checkpoints. With null: 30 times what one takes, from 5 to 60."
    )
    model: Model
    dataset: Dataset
    reward: Reward
    backend: Backend
    method: Method = Method()
    strategy: Strategy = Strategy()
    augment: Augment = Augment()
    prompt: Prompt = Prompt()
    batch: Batch = Batch()
    decoding: Decoding = Decoding()
    eval: Evaluation = Evaluation()
    tools: Tools = Tools()
    teacher: Teacher = Teacher()
    sandbox: Sandbox = Sandbox()
    guards: Guards = Guards()
    check: Check = Check()
    wandb: Wandb = Wandb()
    trainer: dict[str, Any] = Field({}, description="Any field of TRL's `GRPOConfig`.")
    sft: dict[str, Any] = Field({}, description="Any field of TRL's `SFTConfig`, for the stage `sft`.")
    origin: Origin = Origin()


def defaults(section: type[Section] = Settings) -> dict[str, Any]:
    """Every default as plain values, for Hydra to merge the groups over."""
    values: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        if field.annotation is Origin:
            continue
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            values[name] = defaults(field.annotation)
        elif not field.is_required() and not field.default_factory:
            values[name] = str(field.default) if isinstance(field.default, datetime.date) else field.default
    return values
