"""The method `guided`: GRPO, in which a group with no correct completion learns its row's gold answer instead."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from trl.trainer.utils import add_fused_lm_head

from grpo_recipes.core import ranks
from grpo_recipes.core.replaced import replaced
from grpo_recipes.training.build import build_trainer
from grpo_recipes.training.context import StageContext
from grpo_recipes.training.gold import GoldAnswers, GoldRow
from grpo_recipes.training.gold_trainer import GoldTrainer
from grpo_recipes.training.grpo import Grpo
from grpo_recipes.training.sharing_trainer import SharingTrainer
from grpo_recipes.training.trainer import Batch, Prompts


class Guided(Grpo):
    """`weight` is the advantage that a gold answer counts with."""

    learns_from_gold = True

    def __init__(self, weight: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 1.0) -> None:
        self._weight = weight

    def build_trainer(self, context: StageContext) -> SharingTrainer:
        trainer = build_trainer(context, GuidedTrainer)
        trainer.gold, trainer.gold_weight = GoldAnswers(context.run, context.rows, context.tokenizer), self._weight
        return trainer


class GuidedTrainer(GoldTrainer, SharingTrainer):
    """The gold answers have passes of their own, so no ratio, clipping, KL term or metric of TRL's touches them."""

    gold: GoldAnswers
    gold_weight = 1.0
    # This rank's share of the gold answers for the completions in hand.
    _gold_rows: list[GoldRow]

    def _teaches(self) -> list[bool]:
        return [signal or row is not None for signal, row in zip(super()._teaches(), self._failed(), strict=True)]

    def _failed(self) -> list[int | None]:
        """For each group, its row if that is to be learned from its gold answer."""
        return [None if right or self.gold.obstacle(row) else row for row, right in self._correct_by_group()]

    def _generate_and_score_completions(self, inputs: Prompts) -> Batch:
        batch, failed = super()._generate_and_score_completions(inputs), self._failed()
        rows = [row for row in failed if row is not None]
        self._gold_rows = [self.gold.row(row) for row in rows[ranks.rank() :: ranks.world_size()]]
        if self._gold_rows:
            self._held = None  # Their passes come first, and need the memory.
        places = range(ranks.rank() * len(inputs), (ranks.rank() + 1) * len(inputs))
        kept = torch.tensor(
            [failed[place // self.num_generations] is None for place in places], device=self.args.device
        )
        batch["advantages"] = batch["advantages"] * kept
        batch["completion_mask"] = batch["completion_mask"] * kept[:, None]
        sampled = int((batch["completion_mask"] * batch.get("tool_mask", 1)).sum())
        tokens = sum(ranks.gather(sampled + sum(row.learned_tokens for row in self._gold_rows)))
        batch["num_items_in_batch"] = torch.tensor(tokens, device=self.args.device)
        self._metrics["train"]["guided_rate"] = [len(rows) / len(failed)]
        return batch

    def _update(self, model: nn.Module, micro_batch: Batch) -> Tensor:
        gold_loss = self._learn_gold(model) if self.accelerator.sync_gradients else 0
        return super()._update(model, micro_batch) + gold_loss

    def _learn_gold(self, model: nn.Module) -> Tensor:
        unwrapped, total = self.transformers_model(model), torch.zeros(2, device=self.args.device)
        # The ranks' gradients are averaged, and the step's tokens are those of all ranks.
        scale = self.gold_weight * ranks.world_size() / self._step_batch["num_items_in_batch"].clamp(min=1)
        with replaced(unwrapped, "forward", unwrapped.forward):
            add_fused_lm_head(unwrapped)  # GRPO's own divides the logits by the sampling temperature.
            for rows in self._gold_passes(self._gold_rows):
                with self._one_pass(model, ends_step=False):
                    output = self._score_gold(model, rows)
                    loss = self._finite(-output.log_probs.sum())
                    self.accelerator.backward(
                        loss * scale, **{"scale_wrt_gas": False} if self.is_deepspeed_enabled else {}
                    )
                total += torch.stack([loss.detach(), output.label_mask.sum()])
        loss, tokens = self.accelerator.reduce(total.clone(), "sum").tolist()
        self._metrics["train"]["gold_loss"] = [loss / tokens] if tokens else []
        return total[0] * scale
