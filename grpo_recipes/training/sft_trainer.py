"""Our `SFTTrainer`. The loss stays TRL's, and a step's rows go through the model as a prefix tree."""

import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput
from trl import SFTTrainer

from grpo_recipes.system import ranks
from grpo_recipes.training.gold import GoldRow
from grpo_recipes.training.gold_passes import cut_gold, score_gold
from grpo_recipes.training.resumable import ResumableTrainer

# A batch holds its rows as they are, and each pass pads its own.
GoldRows = dict[str, list[GoldRow]]


class SftTrainer(ResumableTrainer, SFTTrainer):
    # The loss is divided by the whole step's tokens already.
    loss_is_scaled_for_ga = True

    def __init__(self, first_token_weight: float, rows_per_pass: int, **options: Any) -> None:
        """`rows_per_pass` limits a pass where nothing is shared."""
        super().__init__(**options)
        self._first_token_weight = first_token_weight
        self._rows_per_pass = rows_per_pass
        self._started = 0.0

    def get_batch_samples(
        self, epoch_iterator: Iterator[GoldRows], num_batches: int, device: torch.device
    ) -> tuple[list[GoldRows], Tensor]:
        self._started = time.perf_counter()
        self.begin_step()
        # TRL's count would start again at a resume.
        self._total_train_tokens = next((log["num_tokens"] for log in self.state.log_history[-1:]), 0)
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        learned = sum(row.learned_tokens for batch in batches for row in batch["rows"])
        return batches, torch.tensor(sum(ranks.gather(learned)), device=device)

    def training_step(self, model: nn.Module, inputs: GoldRows, num_items_in_batch: Tensor | None = None) -> Tensor:
        passes = cut_gold(inputs["rows"], self.micro_batch_limit, self._rows_per_pass)
        losses = []
        for number, rows in enumerate(passes, 1):
            with self.one_pass(model, ends_step=self.accelerator.sync_gradients and number == len(passes)):
                losses.append(super().training_step(model, {"rows": rows}, num_items_in_batch))
        return torch.stack(losses).sum()

    def compute_loss(
        self, model: nn.Module, inputs: GoldRows, return_outputs: bool = False, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        """TRL calls its model once, and reads only the fused head's output."""
        rows = inputs["rows"]

        def forward(attention_mask: Tensor, fused_lm_head: bool, **options: object) -> object:
            output = score_gold(self, model, rows, **options)
            if self._first_token_weight != 1:
                self._weigh_first_tokens(output, rows)
            return output

        counted = {"attention_mask": torch.ones(sum(len(row.tokens) for row in rows), device=self.args.device).long()}
        return self.finite(super().compute_loss(forward, counted, False, num_items_in_batch))

    def _weigh_first_tokens(self, output: ModelOutput, rows: list[GoldRow]) -> None:
        """Only the gradient changes, so the logged loss compares between weights."""
        weights = torch.ones_like(output.log_probs)
        learned = [self._first_token_weight if first else 1.0 for row in rows for first in row.opens_reply]
        weights[output.label_mask.bool()] = weights.new_tensor(learned)
        output.log_probs.register_hook(lambda gradient: gradient * weights)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs["computed_tokens"] = self.computed_tokens()
            logs["step_time"] = time.perf_counter() - self._started
        super().log(logs, start_time)
