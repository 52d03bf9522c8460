import json

import pytest

from benchmarks import host
from grpo_recipes.training.zero3 import exchange_whole_layers
from tests.support import runs
from tests.support.models import make_model


def test_values_that_the_person_chose_stay():
    model = make_model("llama")
    settings = {"reduce_bucket_size": 7, "stage3_prefetch_bucket_size": "auto", "leaf_module": {"classes": []}}
    exchange_whole_layers(model, settings)
    layer = sum(weight.numel() for weight in model.model.layers[0].parameters())
    assert settings == {"reduce_bucket_size": 7, "stage3_prefetch_bucket_size": layer, "leaf_module": {"classes": []}}


@pytest.mark.slow
def test_a_step_prefetches_and_takes_a_few_collectives_for_each_layer(toy):
    settings = [f"method.stages.grpo._target_={host.__name__}.Measured", "trainer.max_steps=4", "eval.size=0"]
    folder = runs.train(*toy, *host.CASES["zero3"], *settings)
    step = json.loads((folder.path / "host.json").read_text())[-1]
    layers = json.loads((folder.model / "config.json").read_text())["num_hidden_layers"]
    assert step["prefetches"] >= layers
    # To generate, forward, backward and for the gradients. The rest are the step's metrics and the other weights.
    assert step["collectives"] <= 4 * layers + 30
