"""Takes a step's targets through the model, and leaves their gradient. The loss is TRL's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Trainer
from trl.trainer.utils import add_fused_lm_head, shuffle_sequence_dict

from grpo_recipes.engine.sharing.micro_batches import training_micro_batches
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.prompt_graph import PromptGraph
from grpo_recipes.system import ranks
from grpo_recipes.system.replaced import replaced
from grpo_recipes.training.gold import GoldAnswers, GoldRow
from grpo_recipes.training.gold_passes import cut_gold, score_gold
from grpo_recipes.training.resumable import ResumableTrainer
from grpo_recipes.training.step.groups import Group, Targets, trajectories_of
from grpo_recipes.training.step.metrics import StepMetrics
from grpo_recipes.training.step.reference import Reference, policy_log_probs
from grpo_recipes.training.step.tensors import Tensors, split_evenly, to_tensors

# TRL divides these losses by a micro-batch's rows, and those by the step's tokens. Others depend on the cut.
MEAN_OVER_ROWS = ("grpo", "sapo", "dr_grpo", "luspo")
_MEAN_OVER_STEP = ("dapo", "cispo", "vespo")


class MicroBatch(Tensors):
    """The rows of one pass, and the keys and values that they build on."""

    def __init__(self, tensors: Tensors, prefix: PrefixCache = NO_PREFIX) -> None:
        super().__init__(tensors)
        self.prefix = prefix


@dataclass
class Lesson:
    """This rank's part of what a step learns. The first update takes `prompt_graph` away, which serves only once."""

    tensors: Tensors
    gold: list[GoldRow] | None
    gold_weight: float
    prompt_graph: PromptGraph | None


def cuts_freely(trainer: ResumableTrainer) -> bool:
    """Whether we may choose the micro-batches: prompts are shared, and the loss is the same however rows are cut."""
    entropy_by_micro_batch = trainer._entropy_bonus_enabled or trainer.top_entropy_quantile < 1
    ignores_the_cut = trainer.loss_type in MEAN_OVER_ROWS + _MEAN_OVER_STEP and not entropy_by_micro_batch
    return bool(trainer.micro_batch_limit) and ignores_the_cut


@dataclass(frozen=True)
class Update:
    """All ranks call its methods together. `rows_per_pass` limits the gold answers where nothing is shared."""

    reference: Reference
    gold: GoldAnswers
    rows_per_pass: int

    def prepare(
        self, trainer: ResumableTrainer, groups: Sequence[Group], targets: Targets, prompt_graph: PromptGraph | None
    ) -> Lesson:
        device, mine = trainer.args.device, ranks.my_share(trajectories_of(groups))
        tensors = to_tensors(mine, targets, trainer.processing_class.pad_token_id, trainer.pad_to_multiple_of)
        tokens = _own_tokens(tensors)
        gold = None
        if targets.gold_rows is not None:
            gold = [self.gold.row(row) for row in targets.gold_rows[ranks.rank() :: ranks.world_size()]]
            tokens += sum(row.learned_tokens for row in gold)
        tensors["num_items_in_batch"] = torch.tensor(sum(ranks.gather(tokens)))
        tensors = {name: values.to(device) for name, values in tensors.items()}
        if trainer.num_iterations > 1:
            tensors["old_per_token_logps"] = policy_log_probs(trainer, tensors)
        if trainer.beta:
            tensors["ref_per_token_logps"] = self.reference.log_probs(trainer, tensors)
        if not cuts_freely(trainer):
            tensors = shuffle_sequence_dict(tensors)
        # The gold answers' passes come first, and need the memory of the prompts' graph.
        return Lesson(tensors, gold, targets.gold_weight, None if targets.gold_rows else prompt_graph)

    def learn(self, trainer: ResumableTrainer, model: nn.Module, lesson: Lesson, metrics: StepMetrics) -> Tensor:
        """Returns this rank's loss."""
        gold_loss = 0 if lesson.gold is None else self._learn_gold(trainer, model, lesson, metrics)
        if cuts_freely(trainer):
            return _learn_over_trees(trainer, model, lesson, metrics) + gold_loss
        parts = split_evenly(lesson.tensors, trainer.args.gradient_accumulation_steps, trainer.pad_to_multiple_of)
        losses = [_one_pass(trainer, model, MicroBatch(part), part is parts[-1]) for part in parts]
        return torch.stack(losses).sum() + gold_loss

    def _learn_gold(self, trainer: ResumableTrainer, model: nn.Module, lesson: Lesson, metrics: StepMetrics) -> Tensor:
        """They have passes of their own, so no ratio, clipping, KL term or metric of TRL's touches them."""
        unwrapped, total = trainer.transformers_model(model), torch.zeros(2, device=trainer.args.device)
        # The ranks' gradients are averaged, and the step's tokens are those of all ranks.
        scale = lesson.gold_weight * ranks.world_size() / lesson.tensors["num_items_in_batch"].clamp(min=1)
        options = {"scale_wrt_gas": False} if trainer.is_deepspeed_enabled else {}
        with replaced(unwrapped, "forward", unwrapped.forward):
            add_fused_lm_head(unwrapped)  # GRPO's own divides the logits by the sampling temperature.
            for rows in cut_gold(lesson.gold or [], trainer.micro_batch_limit, self.rows_per_pass):
                with trainer.one_pass(model, ends_step=False):
                    output = score_gold(trainer, model, rows)
                    loss = trainer.finite(-output.log_probs.sum())
                    trainer.accelerator.backward(loss * scale, **options)
                total += torch.stack([loss.detach(), output.label_mask.sum()])
        loss, tokens = trainer.accelerator.reduce(total.clone(), "sum").tolist()
        metrics.values["gold_loss"] = [loss / tokens] if tokens else []
        return total[0] * scale


def _learn_over_trees(trainer: ResumableTrainer, model: nn.Module, lesson: Lesson, metrics: StepMetrics) -> Tensor:
    assert trainer.micro_batch_limit
    passes = training_micro_batches(lesson.tensors, trainer.micro_batch_limit, trainer.beta == 0, lesson.prompt_graph)
    lesson.prompt_graph = None
    tokens = [_own_tokens(tensors) for tensors, _ in passes]
    losses = []
    # Each pass is taken off the list, so that the prompts' graph is freed after the last one that needs them.
    while passes:
        losses.append(_one_pass(trainer, model, _take_next(passes), ends_step=not passes))
    # TRL has left a mean for each pass, and our passes differ in size.
    weights, logged = np.sum(ranks.gather(tokens), axis=0), trainer._metrics["train"]
    for name in logged.keys() & {"entropy", "kl"}:
        means = logged[name][-len(weights) :]
        metrics.values[name] = [float(np.average(means, weights=weights))] if weights.any() else []
    return torch.stack(losses).sum()


def _own_tokens(tensors: Tensors) -> int:
    """Those that the model wrote, so without the tools' results."""
    return int((tensors["completion_mask"] * tensors["tool_mask"]).sum())


def _take_next(passes: list[tuple[Tensors, PromptGraph | None]]) -> MicroBatch:
    tensors, prompt_graph = passes.pop(0)
    if prompt_graph is None:
        return MicroBatch(tensors)
    is_needed_again = passes and passes[0][1]
    return MicroBatch(tensors, prompt_graph.detached if is_needed_again else prompt_graph.for_last_pass())


def _one_pass(trainer: ResumableTrainer, model: nn.Module, micro_batch: MicroBatch, ends_step: bool) -> Tensor:
    with trainer.one_pass(model, ends_step):
        return Trainer.training_step(trainer, model, micro_batch, None)
