"""Our `SFTTrainer`. The loss stays TRL's, and a step's rows go through the model as a prefix tree."""

import time
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput
from trl import SFTTrainer

from grpo_recipes.core import ranks
from grpo_recipes.training.gold import GoldRow
from grpo_recipes.training.gold_trainer import GoldTrainer

# A batch holds its rows as they are, and each pass pads its own.
Batch = dict[str, list[GoldRow]]


class SharingSftTrainer(GoldTrainer, SFTTrainer):
    # The loss is divided by the whole step's tokens already.
    loss_is_scaled_for_ga = True
    first_token_weight = 1.0
    _started = 0.0

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor]:
        self._started = time.perf_counter()
        self._begin_step()
        # TRL's count would start again at a resume.
        self._total_train_tokens = next((log["num_tokens"] for log in self.state.log_history[-1:]), 0)
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        learned = sum(row.learned_tokens for batch in batches for row in batch["rows"])
        return batches, torch.tensor(sum(ranks.gather(learned)), device=device)

    def training_step(self, model: nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        passes, losses = self._gold_passes(inputs["rows"]), []
        for number, rows in enumerate(passes, 1):
            with self._one_pass(model, ends_step=self.accelerator.sync_gradients and number == len(passes)):
                losses.append(super().training_step(model, {"rows": rows}, num_items_in_batch))
        return torch.stack(losses).sum()

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        """TRL calls its model once, and reads only the fused head's output."""
        rows = inputs["rows"]

        def forward(attention_mask: Tensor, fused_lm_head: bool, **options: object) -> object:
            output = self._score_gold(model, rows, **options)
            if self.first_token_weight != 1:
                self._weigh_first_tokens(output, rows)
            return output

        counted = {"attention_mask": torch.ones(sum(len(row.tokens) for row in rows), device=self.args.device).long()}
        return self._finite(super().compute_loss(forward, counted, False, num_items_in_batch))

    def _weigh_first_tokens(self, output: ModelOutput, rows: list[GoldRow]) -> None:
        """Only the gradient changes, so the logged loss compares between weights."""
        weights = torch.ones_like(output.log_probs)
        learned = [self.first_token_weight if first else 1.0 for row in rows for first in row.opens_reply]
        weights[output.label_mask.bool()] = weights.new_tensor(learned)
        output.log_probs.register_hook(lambda gradient: gradient * weights)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs["computed_tokens"] = sum(ranks.gather(self._computed_tokens))
            logs["step_time"] = time.perf_counter() - self._started
        super().log(logs, start_time)
