"""Log-probabilities of completions from one forward pass over their prefix tree."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import ModelOutput
from trl.trainer import utils as trl_utils

from grpo_recipes.engine.shape import CPU_TILE_WORDS
from grpo_recipes.engine.sharing.attention import TreeLayout, UnsupportedAttention, layout_attention
from grpo_recipes.engine.sharing.prefix_cache import NO_PREFIX, PrefixCache
from grpo_recipes.engine.sharing.tree import Tokens, Tree, build_tree
from grpo_recipes.system.replaced import replaced

# The label of a token that is not learned.
IGNORED = -100


@dataclass(frozen=True)
class Rows:
    """A padded batch without its padding. A row with nothing to score is empty throughout."""

    prompts: list[Tokens]
    completions: list[Tokens]

    @classmethod
    def unpad(cls, input_ids: Tensor, attention_mask: Tensor, completion_width: int) -> "Rows":
        ids, real = input_ids.cpu().numpy(), attention_mask.bool().cpu().numpy()
        real = real & real[:, -completion_width:].any(axis=1, keepdims=True)
        parts = (slice(None, -completion_width), slice(-completion_width, None))
        return cls(*([row[part][keep[part]] for row, keep in zip(ids, real, strict=True)] for part in parts))

    def inputs(self) -> list[Tokens]:
        """A completion's last token is predicted but never read."""
        return [np.concatenate(pair)[:-1] for pair in zip(self.prompts, self.completions, strict=True)]


def shared_log_probs(
    model: nn.Module,
    unwrapped: PreTrainedModel,
    input_ids: Tensor,
    attention_mask: Tensor,
    width: int,
    support_ids: Tensor | None = None,
    prefix: PrefixCache = NO_PREFIX,
) -> tuple[Tensor, Tensor | None]:
    """Log-probabilities and entropies, [rows, width] and zero under padding, as TRL gives them.

    `model` is called, so that DDP and DeepSpeed see the forward pass; `unwrapped` is the transformers model inside it.
    """
    rows, device = Rows.unpad(input_ids, attention_mask, width), input_ids.device
    # A prompt's last token is computed even if it is cached, because its output scores the completion's first.
    tree = prefix.extended(_with_anchor(rows.inputs()), [max(len(prompt) - 1, 0) for prompt in rows.prompts])
    sources = [path[len(prompt) - 1 :] - prefix.nodes for path, prompt in zip(tree.paths, rows.prompts, strict=False)]
    edges = np.stack([np.concatenate([*sources, [0]]), np.concatenate([*rows.completions, [0]])])
    scored = attention_mask[:, -width:].bool()
    extra = {}
    if support_ids is None:
        edges, edge_of_token = np.unique(edges, axis=1, return_inverse=True)
    else:
        # Equal tokens may have been drawn from different candidate sets.
        supports = torch.cat([support_ids[scored], torch.zeros_like(support_ids[0, :1])])
        kinds = supports.unique(dim=0, return_inverse=True)[1].cpu().numpy()
        _, first, edge_of_token = np.unique(np.vstack([edges, kinds]), axis=1, return_index=True, return_inverse=True)
        edges = edges[:, first]
        extra["support_ids"] = supports[torch.from_numpy(first).to(device)][None]
    output = _score_edges(model, unwrapped, tree, torch.from_numpy(edges).to(device), prefix, **extra)
    index = torch.from_numpy(edge_of_token.reshape(-1)[:-1]).to(device)

    def spread(values: Tensor) -> Tensor:
        return values.new_zeros(scored.shape).masked_scatter(scored, values[0].index_select(0, index))

    return spread(output.log_probs), None if output.entropy is None else spread(output.entropy)


def shared_label_scores(
    model: nn.Module, unwrapped: PreTrainedModel, sequences: Sequence[Tokens], labels: Sequence[Tokens]
) -> ModelOutput:
    """What TRL's fused head gives for the labelled tokens, as one row. It has a graph even with no sequences."""
    tree = build_tree(_with_anchor([tokens[:-1] for tokens in sequences]))
    pairs = [np.stack([path, row[1:]])[:, row[1:] != IGNORED] for path, row in zip(tree.paths, labels, strict=False)]
    edges = np.concatenate([*pairs, np.array([[0], [IGNORED]])], axis=1)
    return _score_edges(model, unwrapped, tree, torch.from_numpy(edges).to(unwrapped.device), NO_PREFIX)


def states_of(model: nn.Module, unwrapped: PreTrainedModel, sequences: Sequence[Tokens]) -> PrefixCache:
    """The sequences' keys and values, for later passes to build on. With gradients on, they keep their graph."""
    tree = build_tree(sequences)
    states: dict[int, tuple[Tensor, Tensor]] = {}

    def keep(layer: int, key: Tensor, value: Tensor) -> None:
        states.setdefault(layer, (key, value))  # Activation checkpointing computes them again.

    layout = TreeLayout(tree, unwrapped.device, keep=keep)
    with layout_attention(unwrapped):
        model(**layout.inputs, prompt_layout=layout, logits_to_keep=1)
    return PrefixCache(sequences, tree.paths, states)


def _with_anchor(sequences: list[Tokens]) -> list[Tokens]:
    """One token gives a micro-batch with no rows a graph too, which the other ranks wait for."""
    return sequences if any(map(len, sequences)) else [*sequences, np.zeros(1, np.int64)]


def _score_edges(
    model: nn.Module, unwrapped: PreTrainedModel, tree: Tree, edges: Tensor, prefix: PrefixCache, **extra: Tensor
) -> ModelOutput:
    """Each column of `edges` is one of the new nodes and a token that follows it."""
    nodes, targets = edges
    layout = TreeLayout(tree, edges.device, prefix)

    def keep_scored_nodes(_module: nn.Module, _inputs: object, output: ModelOutput) -> ModelOutput:
        # TRL's fused head then projects these alone, and a node with several children once for each.
        output.last_hidden_state = output.last_hidden_state.index_select(1, nodes)
        return output

    with (
        layout_attention(unwrapped),
        unwrapped.base_model.register_forward_hook(keep_scored_nodes),
        replaced(trl_utils, "_CHUNKED_LOGPROB_CHUNK_SIZE", CPU_TILE_WORDS) if edges.is_cpu else nullcontext(),
    ):
        output = model(**layout.inputs, prompt_layout=layout, shift_labels=targets[None], fused_lm_head=True, **extra)
    if len(layout.layers_seen) != unwrapped.config.num_hidden_layers:
        raise UnsupportedAttention("some of the model's layers mix tokens without transformers' attention interface")
    return output
