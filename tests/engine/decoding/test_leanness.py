"""What makes a decoder slow on a GPU can be counted on a CPU: kernels, and waits for the device."""

import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from grpo_recipes.engine.decoding.passes import QueuedPasses
from grpo_recipes.launch.estimate.memory import GPU_BYTES_PER_LOGIT, GPU_BYTES_PER_SORTED_LOGIT
from tests.support.decoding import computed, config, ours, stock, uneven_prompts, with_lora
from tests.support.models import make_model

PROMPTS = uneven_prompts(2, repeats=8)
WAITING = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "tensor", "as_tensor"}
WAITING |= {"nonzero", "masked_select", "unique", "repeat_interleave", "multinomial", "equal"}


class Kernels(TorchDispatchMode):
    """Counts the operations that write to memory, so no views. In inference mode, composite ones count once."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        def storages(values):
            return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(values) if torch.is_tensor(leaf)}

        result = func(*args, **kwargs or {})
        self.count += func._schema.is_mutable or bool(storages(result) - storages((args, kwargs)))
        return result


class Waits(TorchFunctionMode):
    """Counts the calls that need a tensor's values on the host, or copy the host's to the device."""

    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        indices = tree_leaves(args[1]) if func.__name__ in ("__getitem__", "__setitem__") else []
        self.count += func.__name__ in WAITING or any(getattr(index, "dtype", None) == torch.bool for index in indices)
        return func(*args, **kwargs or {})


class Memory(TorchDispatchMode):
    """Finds the most bytes that the results of operations take at one time."""

    peak = 0

    def __init__(self):
        self.storages = weakref.WeakSet()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not func.is_view:
            self.storages.update(leaf.untyped_storage() for leaf in tree_leaves(result) if torch.is_tensor(leaf))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.storages))
        return result


def for_each_pass(counter, generate, model, **options):
    """The difference between a short and a long completion leaves out what is done once."""
    totals, passes = [], computed(model)
    for room in (12, 20):
        passes.clear()
        with torch.inference_mode(), counter() as counted:
            generate(model, PROMPTS, config(do_sample=True, max_new_tokens=room, eos_token_id=99, top_k=0), **options)
        totals.append((counted.count, len(passes)))
    return (totals[1][0] - totals[0][0]) / (totals[1][1] - totals[0][1])


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True])
def test_a_pass_with_drafts_takes_fewer_kernels_than_one_token_of_generate(monkeypatch, lora):
    monkeypatch.setattr("grpo_recipes.engine.decoding.lean_layers._packing_pays", lambda model: False)  # As on a GPU.
    model = make_model("llama", num_hidden_layers=30)
    model = (with_lora(model) if lora else model).eval()
    mine, theirs = for_each_pass(Kernels, ours, model, passes=QueuedPasses()), for_each_pass(Kernels, stock, model)
    assert mine < (0.8 if lora else 0.95) * theirs


def test_the_host_waits_once_in_four_passes():
    model = with_lora(make_model("llama")).eval()
    assert for_each_pass(Waits, stock, model) >= 1
    assert for_each_pass(Waits, ours, model, passes=QueuedPasses()) == 1 / 4


def test_passes_narrow_as_rows_end_even_while_their_groups_go_on(monkeypatch):
    monkeypatch.setattr("grpo_recipes.engine.decoding.nodes.MOST_NODES", 16)
    monkeypatch.setattr(QueuedPasses, "groups_kept", lambda self, live, groups: groups)
    model, prompts, sampling = make_model("llama").eval(), uneven_prompts(8, repeats=8), config(do_sample=True)
    expected, counts = ours(model, prompts, sampling), computed(model)
    assert ours(model, prompts, sampling, passes=QueuedPasses()) == expected
    assert (counts[1], counts[-1]) == (2 * len(prompts), 16)


@pytest.mark.parametrize(
    ("settings", "estimated"),
    [
        ({}, GPU_BYTES_PER_LOGIT),
        ({"min_p": 0.1, "top_k": 20}, GPU_BYTES_PER_LOGIT),
        ({"top_p": 0.9}, GPU_BYTES_PER_SORTED_LOGIT),
    ],
    ids=str,
)
def test_sampling_takes_the_memory_that_the_estimate_counts(settings, estimated):
    model = make_model("llama", vocab_size=1 << 14).eval().bfloat16()
    counts = computed(model)
    with Memory() as memory:
        sampling = config(**{"do_sample": True, "max_new_tokens": 3, "temperature": 0.7, "top_k": 0} | settings)
        ours(model, PROMPTS, sampling, passes=QueuedPasses())
    assert 0.7 * estimated < memory.peak / (counts[-1] << 14) <= estimated
