"""The one resolved object: checked settings that build the dataset mapper and the rewards."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, field_validator, model_validator

from grpo_recipes.chat.families import known_syntax
from grpo_recipes.config import trainer_rules
from grpo_recipes.config.schema import Dataset, Reward, Settings
from grpo_recipes.config.targets import bind
from grpo_recipes.config.typed_keys import key_problems, key_variables, typed_keys, without_keys
from grpo_recipes.config.validation import describe
from grpo_recipes.core.errors import NO_ROWS_YET, InputError, refuse, under_key
from grpo_recipes.core.example import Collection, Example, Item
from grpo_recipes.core.hardware import Bfloat16Device
from grpo_recipes.core.reward_needs import RewardNeeds
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.episode_turns import with_turns_counted
from grpo_recipes.data.loading import read_items
from grpo_recipes.rewards.scorer import Scorer
from grpo_recipes.run import reward_terms
from grpo_recipes.run.models import find_model
from grpo_recipes.store.files import DamagedFile
from grpo_recipes.store.folder import Result, RunFolder
from grpo_recipes.system.secrets import protect
from grpo_recipes.tools.dialogue import ScriptedModel
from grpo_recipes.tools.replay import with_effects
from grpo_recipes.tools.toolbox import Toolbox


class FrozenDict(dict[str, Any]):
    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A Run is frozen. Compose another with the override that you want.")

    __setitem__ = __delitem__ = __ior__ = update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return type(self), (dict(self),)


class _CheckedReward(Reward):
    """The syntaxes are those in chat/families/, which the schema's layer cannot import."""

    @field_validator("call_syntax", mode="before")
    @classmethod
    def _is_known(cls, syntax: object) -> str:
        return known_syntax(syntax)


class Run(Settings):
    """A run's settings, frozen. Make one with `compose`. Its settings and `launch` are public."""

    reward: _CheckedReward

    @field_validator("trainer", "sft")
    @classmethod
    def _freeze(cls, trainer: dict[str, Any]) -> dict[str, Any]:
        return FrozenDict(trainer_rules.normalise(trainer))

    @model_validator(mode="before")
    @classmethod
    def _protect_secrets(cls, settings: Any) -> Any:
        """Every process that knows a run then keeps its keys out of what it prints and stores."""
        if isinstance(settings, dict):
            protect(key_variables(settings), typed_keys(settings))
        return settings

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        """Reports together every problem that can be found without torch or data."""
        # Secrets come first, because the other messages quote values.
        refuse(key_problems(settings, _keys_stored_at(str(settings.get("output_dir")))))
        rules: list[str] = []
        for section in ("trainer", "sft"):
            if isinstance(settings.get(section), dict):
                rules += trainer_rules.rule_problems(trainer_rules.normalise(settings[section]), section)
        try:
            run = cls.model_validate(settings)
        except ValidationError as error:
            raise InputError(*describe(error), *rules) from None
        refuse([*rules, *run._target_problems()])
        return run

    @classmethod
    def from_folder(cls, folder: RunFolder) -> Self:
        settings = folder.read_settings() | {"output_dir": str(folder.path)}
        try:
            return cls.model_validate(settings)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedFile(folder.config, error) from error

    def launch(self) -> Result:
        """Checks the run, then trains or resumes it on its backend."""
        from grpo_recipes.launch.execute import launch

        return launch(self)

    def to_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    def shown_settings(self) -> dict[str, Any]:
        """For reports and services. These lack any key that a stored config holds."""
        return without_keys(self.to_settings())

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Path(self.output_dir).expanduser().absolute())

    @property
    def group_size(self) -> int:
        return self.trainer.get("num_generations", 8)

    @property
    def max_completion_tokens(self) -> int:
        return self.trainer.get("max_completion_length", 512)

    @property
    def trusts_remote_code(self) -> bool:
        return bool(self.trainer.get("trust_remote_code"))

    @property
    def compiles_model(self) -> bool:
        return any(self.trainer.get(f"torch_compile{suffix}") for suffix in ("", "_backend", "_mode"))

    @property
    def reporters(self) -> list[str]:
        names = self.trainer.get("report_to") or []
        if isinstance(names, str):
            names = [names]
        return [name for name in names if name != "none"]

    @property
    def runs_code(self) -> bool:
        return any("sandbox" in term.options for term in (*self.reward.terms.values(), *self.tools.use.values()))

    @property
    def has_8bit_reference(self) -> bool:
        """LoRA needs no second model, and ZeRO-3 cannot shard one that is quantized."""
        strategy = self.strategy
        return strategy.reference_8bit and bool(self.trainer.get("beta")) and not (strategy.lora or strategy.deepspeed)

    @property
    def has_8bit_optimizer(self) -> bool:
        optimizer = str(self.trainer.get("optim", ""))
        return "8bit" in optimizer and "torch" not in optimizer

    @property
    def needs_bitsandbytes(self) -> bool:
        paged = "paged" in str(self.trainer.get("optim", ""))
        return self.model.quantization != "none" or self.has_8bit_reference or self.has_8bit_optimizer or paged

    def computes_in_bfloat16(self, device: Bfloat16Device) -> bool:
        return {"bfloat16": True, "fastest": bool(device), "auto": device == "gpu"}.get(self.model.dtype, False)

    def in_bfloat16(self, device: Bfloat16Device) -> bool:
        """Whether the weights are in it too."""
        # LoRA's adapters and DeepSpeed's master weights stay in float32. Without either, bfloat16 rounds updates away.
        return self.computes_in_bfloat16(device if self.strategy.lora or self.strategy.deepspeed else None)

    @property
    def zero_stage(self) -> object:
        """None without DeepSpeed."""
        return ((self.strategy.deepspeed or {}).get("zero_optimization") or {}).get("stage")

    @property
    def shards_weights(self) -> bool:
        return self.zero_stage == 3

    @property
    def reward_needs(self) -> RewardNeeds:
        needs = replace(reward_terms.needs_of(self.reward), episodes=bool(self.tools.use))
        return replace(needs, columns=True, environment=True) if Toolbox(self.tools).reads_columns else needs

    def read_items(self, dataset: Dataset) -> Iterator[Item]:
        if self.dataset.pseudonymize:  # A test set's rows are stored in the same folder.
            dataset = dataset.model_copy(update={"pseudonymize": True})
        toolbox = Toolbox(self.tools)
        if toolbox.environments and self._is_default(dataset):
            raise InputError(f"dataset: these tools need rows of their own, as in dataset=file. {NO_ROWS_YET}")
        for item in with_turns_counted(with_effects(read_items(dataset, self.reward_needs), toolbox)):
            yield toolbox.equip(item) if self.tools.use and isinstance(item, Example) else item

    def _is_default(self, dataset: Dataset) -> bool:
        is_named = any("dataset" in text.partition("=")[0] for text in self.origin.overrides)
        return dataset.target == "grpo_recipes.data.xlam.load" and not (is_named or dataset.options.get("path"))

    def load_examples(self) -> Collection:
        return self._load(self.dataset)

    def load_test_examples(self) -> Collection | None:
        with under_key("dataset", "eval.dataset"):
            return self._load(self.eval.dataset) if self.eval.dataset else None

    def build_scorer(self) -> Scorer:
        tokenizer = functools.cache(lambda: find_model(self.model.id, self.model.revision).load_tokenizer(self))

        def encode(text: str) -> list[int]:
            return [*tokenizer().encode(str(text), add_special_tokens=False), tokenizer().eos_token_id]

        scorer = reward_terms.build_scorer(self.reward, encode)
        toolbox = Toolbox(self.tools)
        needs = reward_terms.needs_of(self.reward)
        may_look = needs.conversations or (toolbox.has_outcome and needs.columns)
        return replace(scorer, replayer=ScriptedModel(toolbox, self)) if may_look else scorer

    def _load(self, dataset: Dataset) -> Collection:
        return collect(self.read_items(dataset), dataset.target, dataset.max_bad_share)

    def _target_problems(self) -> list[str]:
        problems = [*problems_of(bind, self.dataset, "dataset"), *problems_of(bind, self.backend, "backend")]
        if not (self.reward.terms or self.method.distills):
            problems.append(
                "reward.terms is empty. Choose a reward, or add reward.terms.NAME._target_=MODULE.FUNCTION. Only "
                "method=distill needs none."
            )
        for name, term in self.reward.terms.items():
            problems += problems_of(reward_terms.check_term, term, f"reward.terms.{name}")
        if self.reward.judge:
            problems += problems_of(bind, self.reward.judge, "reward.judge", 2)
        if self.eval.dataset:
            problems += problems_of(bind, self.eval.dataset, "eval.dataset")
        if not (problems or self.tools.use) and reward_terms.needs_of(self.reward).conversations:
            problems.append("reward=conversation needs tools. Add tools=mcp, or tools=log if there is no server.")
        return [*problems, *problems_of(Toolbox, self.tools)]


def _keys_stored_at(output_dir: str) -> set[str]:
    """A run whose stored config holds a key still resumes, and is evaluated inside its own folder."""
    path = Path(os.path.expanduser(output_dir))
    folder = RunFolder(path.parents[1] if path.parent.name == "evals" else path)
    try:
        return typed_keys(Run.from_folder(folder).to_settings())
    except DamagedFile:
        return set()


def problems_of(step: Callable[..., object], *arguments: Any) -> tuple[str, ...]:
    try:
        step(*arguments)
    except InputError as error:
        return error.problems
    return ()
