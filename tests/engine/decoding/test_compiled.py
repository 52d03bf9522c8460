"""The backends here run the traced graph as it is, so they need no compiler."""

import pytest
import torch

from grpo_recipes import InputError
from grpo_recipes.engine.decoding import compiled, nodes
from grpo_recipes.engine.decoding.compiled import CompiledPasses
from grpo_recipes.engine.decoding.generate import Generator
from grpo_recipes.engine.sharing.tree import MicroBatchLimit
from tests.support.decoding import computed, config, ours, uneven_prompts, with_lora
from tests.support.models import make_model

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def nothing_compiled_yet():
    torch.compiler.reset()


@pytest.mark.parametrize("settings", [{}, {"temperature": 2.0, "min_p": 0.02, "repetition_penalty": 1.2}], ids=str)
def test_one_graph_serves_other_prompts_other_lengths_and_new_weights(settings):
    graphs, addresses = [], set()

    def backend(graph, _):
        graphs.append(graph)

        def run(*inputs):
            addresses.add(tuple(tensor.data_ptr() for tensor in inputs))
            return graph(*inputs)

        return run

    model, passes = with_lora(make_model("smollm3")).eval(), CompiledPasses(backend=backend, fullgraph=True)
    computed(model)
    for prompts, room in ((uneven_prompts(4, repeats=4), 30), (uneven_prompts(3, repeats=3)[2:], 20), ([[7, 8]], 14)):
        sampling, drawn = config(do_sample=True, max_new_tokens=room, **settings), []
        for kind in (passes, None):
            torch.manual_seed(0)
            generator = Generator(MicroBatchLimit(1024), expected=[(prompts[0], [5] * room)], passes=kind)
            drawn.append(generator.sample(model, prompts, sampling, 5 if settings else None))
        assert drawn[0] == drawn[1]
        for weight in model.parameters():
            weight.data.mul_(1.1)
    assert len(graphs) == len(addresses) == 1
    assert {"searchsorted", "unfold"} <= {getattr(n.target, "__name__", n.target) for n in graphs[0].graph.nodes}


def test_a_graph_that_goes_wrong_only_when_it_is_replayed_is_refused():
    def backend(graph, _):
        calls = []

        def run(*inputs):
            calls.append(None)
            outputs = graph(*inputs)
            return [-50 * each if each.is_floating_point() and len(calls) > 2 else each for each in outputs]

        return run

    model, sampling = make_model("llama").eval(), config(do_sample=True, max_new_tokens=30)
    with pytest.raises(InputError, match=r"decoding\.compile=false"):
        ours(model, uneven_prompts(2, repeats=4), sampling, passes=CompiledPasses(backend=backend))


def test_settings_that_need_the_whole_text_are_not_compiled():
    model, prompts = make_model("llama").eval(), uneven_prompts(2, repeats=3)
    passes = CompiledPasses(backend=lambda *_: pytest.fail("it was compiled"))
    sampling = config(do_sample=True, max_new_tokens=12, min_new_tokens=4)
    assert ours(model, prompts, sampling, passes=passes) == ours(model, prompts, sampling)


def test_the_last_completions_of_a_large_step_go_on_in_a_narrower_graph(monkeypatch):
    for module in (nodes, compiled):
        monkeypatch.setattr(module, "MOST_NODES", 16)
    graphs = []
    passes = CompiledPasses(backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    model, prompts, sampling = make_model("llama").eval(), uneven_prompts(16, repeats=2), config(do_sample=True)
    counts = computed(model)
    with torch._dynamo.config.patch(recompile_limit=1):
        for seed in (0, 1):
            expected = ours(model, prompts, sampling, seed)
            counts.clear()
            assert ours(model, prompts, sampling, seed, passes=passes) == expected
            assert (counts[1], counts[-1], len(graphs)) == (64, 16, 2)
