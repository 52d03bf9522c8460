"""What our trainers add to transformers' `Trainer`, whatever their loss."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from accelerate.utils import is_peft_model
from torch import Tensor, nn
from transformers import PreTrainedModel, Trainer, set_seed
from trl.models.utils import disable_gradient_checkpointing

from grpo_recipes.engine.sharing.attention import layout_attention
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from grpo_recipes.store import checkpoints
from grpo_recipes.store.files import read_json, write_json
from grpo_recipes.system import ranks
from grpo_recipes.system.replaced import replaced
from grpo_recipes.training import zero3
from grpo_recipes.training.update_kept import master_weights


class NonFinite(Exception):
    """Raised on all ranks while the weights are still sound."""


class ResumableTrainer(Trainer):
    """Exact resumes, and checkpoints that are known to be whole."""

    # While it is set, what sequences have in common is computed once.
    micro_batch_limit: MicroBatchLimit | None = None
    # While it is set, ZeRO-3's gathered weights stay in it between generations.
    kept_weights: dict[nn.Parameter, Tensor] | None = None

    def __init__(self, gathers_for_generation: bool, **options: Any) -> None:
        plugin = options["args"].deepspeed_plugin
        self.shards_weights = bool(plugin) and plugin.zero_stage == 3
        if self.shards_weights:
            zero3.exchange_whole_layers(options["model"], plugin.deepspeed_config["zero_optimization"])
        super().__init__(**options)
        self.gathers_for_generation = gathers_for_generation
        # transformers would delete old checkpoints before every rank has finished the new one.
        self.checkpoints_kept, self.args.save_total_limit = self.args.save_total_limit, None
        self.on_saved: Callable[[int], None] = lambda step: None
        self._computed_tokens = 0
        # The models that are only read: the reference, and a teacher.
        self.frozen_models: list[Any] = list(filter(None, [getattr(self, "ref_model", None)]))
        for model in (self.model, *self.frozen_models):
            self.transformers_model(model).get_input_embeddings().register_forward_pre_hook(self._count_tokens)

    @property
    def generation_limit(self) -> MicroBatchLimit | None:
        """Weights that stay sharded need all ranks to decode in step, which only transformers' loop does."""
        return None if self.shards_weights and not self.gathers_for_generation else self.micro_batch_limit

    def transformers_model(self, model: nn.Module) -> PreTrainedModel:
        unwrapped = self.accelerator.unwrap_model(model)
        return unwrapped.get_base_model() if hasattr(unwrapped, "get_base_model") else unwrapped

    @contextmanager
    def model_for_generation(self) -> Iterator[PreTrainedModel]:
        """All ranks enter and leave it together."""
        gathers = self.shards_weights and self.gathers_for_generation
        with (
            self.without_checkpointing(),
            zero3.gathered(self.model_wrapped, self.kept_weights) if gathers else nullcontext(),
        ):
            yield self.accelerator.unwrap_model(self.model_wrapped)

    def without_checkpointing(self) -> AbstractContextManager[None]:
        return disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs)

    def save_checkpoint(self) -> None:
        self._save_checkpoint(self.model_wrapped, None)

    def save_in_float32(self, output: Path) -> None:
        """Under DeepSpeed, `save_model` writes the bfloat16 copies that the model computes with."""
        # An adapter is all trained weights, and its base may be too large to gather.
        weights = {} if is_peft_model(self.model) else self.accelerator.get_state_dict(self.deepspeed)
        masters = master_weights(self.model)
        if ranks.rank() > 0:
            return
        self._save(str(output), state_dict=weights | masters)
        if (output / "config.json").exists():
            write_json(output / "config.json", read_json(output / "config.json") | {"dtype": "float32"})

    def load_weights(self, step: int) -> None:
        self.state.best_model_checkpoint = str(checkpoints.at_step(Path(self.args.output_dir), step))
        self._load_best_model()

    def release(self) -> None:
        """Frees the device for the next stage. DeepSpeed's hooks would keep the weights alive for ever."""
        weights = [weight for model in (self.model, *self.frozen_models) for weight in model.parameters()]
        held = [weights, [getattr(weight, "ds_tensor", None) for weight in weights], self.kept_weights]
        optimizer = self.optimizer
        while optimizer:  # accelerate and DeepSpeed each wrap the next, and DeepSpeed's has buffers of its own.
            held.append(list(vars(optimizer).values()))
            optimizer = getattr(optimizer, "optimizer", None)
        tensors = list(_tensors_in(held))
        self.accelerator.free_memory()
        for model in self.frozen_models:
            if hasattr(model, "destroy"):
                model.destroy()
        for tensor in tensors:
            tensor.grad, tensor.data = None, tensor.data.new_empty(0)

    def begin_step(self) -> None:
        # Each step draws from a seed of its own, so nothing before it, such as a resume, changes its samples.
        set_seed(hash((self.args.seed, self.state.global_step, ranks.rank())) % 2**32)
        self._computed_tokens = 0

    def computed_tokens(self) -> int:
        """Those that all ranks have taken through the model in this step."""
        return sum(ranks.gather(self._computed_tokens))

    def not_counting_tokens(self) -> AbstractContextManager[None]:
        return replaced(self, "_computed_tokens", 0)

    def finite(self, loss: Tensor) -> Tensor:
        if self.accelerator.reduce((~loss.detach().isfinite()).float(), "sum").item():
            raise NonFinite("loss")
        return loss

    @contextmanager
    def one_pass(self, model: nn.Module, ends_step: bool) -> Iterator[None]:
        """Around a forward and backward pass. The ranks exchange their gradients only in a step's last."""
        with (
            replaced(self.accelerator, "sync_gradients", ends_step),
            nullcontext() if ends_step or self.is_deepspeed_enabled else self.accelerator.no_sync(model),
            layout_attention(self.transformers_model(model)) if self.micro_batch_limit else nullcontext(),
        ):
            yield

    def _save_checkpoint(self, model: nn.Module, trial: None) -> None:
        step = self.state.global_step
        if not any(ranks.gather(checkpoints.is_sealed(checkpoints.at_step(Path(self.args.output_dir), step)))):
            super()._save_checkpoint(model, trial)
            self.on_saved(step)
            ranks.barrier()

    def _count_tokens(self, _embedding: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._computed_tokens += inputs[0].numel()


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
