"""Training with vLLM, through TRL's real integration and a stand-in for vLLM itself."""

import json
import os
import tomllib
from dataclasses import replace
from importlib.metadata import requires

import pytest
import torch
from packaging.requirements import Requirement
from transformers import GenerationConfig

from grpo_recipes.config.compose import CONF
from grpo_recipes.engine.vllm import Vllm
from grpo_recipes.engine.vllm_sampling import ACCEPTED, RENAMED, sampling_params
from grpo_recipes.run.models import find_model
from tests.support import forking, in_process, models, runs, vllm
from tests.support.in_process import generator_of, trainer_for

ON_A_GPU = ("backend=kubeflow", "backend.gpu_memory_gb=80")
SMALL = ("rollout=vllm", "trainer.num_generations=4", "trainer.max_completion_length=3")
# From the wheels' metadata: the one torch that each release takes, and its range for transformers.
RELEASES = {
    "0.26.0": ("2.11", ">=5.5.3"),
    "0.28.0": ("2.13", ">=5.5.3"),
    "0.29.0": ("2.13", ">=5.10.4"),
    "0.31.0": ("2.13", ">=5.10.4,<5.18.0"),
    "0.33.0": ("2.14", ">=5.16.1,<5.21.0"),
    "0.35.0": ("2.14", ">=5.16.1,<5.26.0"),
}


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    vllm.install(monkeypatch)


@pytest.fixture(scope="module")
def two_ranks(tiny_models, tmp_path_factory):
    """What each rank found, with SmolLM3 under ZeRO-3 in bfloat16, and one vLLM across both."""
    folder = tmp_path_factory.mktemp("vllm")
    settings = [f"model.id={tiny_models['smollm3']}", f"output_dir={folder}", *models.TOY, *runs.ZERO3]
    settings += ["rollout=vllm", "model.dtype=bfloat16", "trainer.vllm_tensor_parallel_size=2"]
    statuses = forking.run_ranks(2, "tests.support.vllm", *settings, log=folder / "log")
    assert statuses == [0, 0], (folder / "log").read_text()[-6000:]
    return [json.loads((folder / "checkpoints" / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.slow
def test_smollm3_trains_under_zero3_beside_vllm_and_sends_it_every_update(two_ranks):
    steps = two_ranks[0]["steps"]
    assert len(steps) == 2
    assert all(step["grad_norm"] > 0 for step in steps)
    assert all(step["sampling/sampling_logp_difference/mean"] < 0.01 for step in steps)


@pytest.mark.slow
def test_tensor_parallel_ranks_draw_the_same_tokens(two_ranks):
    first, second = (rank["sampled"] for rank in two_ranks)
    assert first == second
    assert len({str(tokens) for tokens in first}) > 8


def test_vllm_gets_an_update_that_is_smaller_than_a_step_of_bfloat16(toy):
    with trainer_for(*toy, *SMALL, "model.dtype=bfloat16") as trainer:
        layers = {
            name: layer for name, layer in trainer.model.base_model.model.named_modules() if "lora_B" in dir(layer)
        }
        for layer in layers.values():
            torch.nn.init.normal_(layer.lora_B["default"].weight, std=5e-5)
        generator_of(trainer)([[2, 3]])
    served = trainer.vllm_generation.llm.model
    wanted = torch.cat([layer.get_delta_weight("default").flatten() for layer in layers.values()])
    sent = torch.cat([(served.get_submodule(n).weight.float() - layer.weight).flatten() for n, layer in layers.items()])
    assert (sent @ wanted / (wanted @ wanted)).item() == pytest.approx(1, abs=0.15)


def test_vllm_loads_the_runs_revision_and_needs_no_nvcc(toy, monkeypatch):
    monkeypatch.setattr(in_process, "find_model", lambda *names: replace(find_model(*names), revision="0123abc"))
    with trainer_for(*toy, *SMALL) as trainer:
        assert trainer.vllm_generation.llm.revision == "0123abc"
        assert os.environ["VLLM_USE_FLASHINFER_SAMPLER"] == "0"


@pytest.mark.slow
def test_vllm_finds_a_tokenizer_beside_an_earlier_runs_merged_adapter(toy, finished):
    with trainer_for(*toy, *SMALL, f"model.id={finished().path}", "strategy=full") as trainer:
        assert trainer.vllm_generation.llm.model.name_or_path.startswith(runs.compose(*toy).output_dir)


def test_a_later_turn_is_capped_at_the_room_that_is_left(toy):
    with trainer_for(*toy, "rollout=vllm", "tools=calculator", "tools.max_turn_tokens=4") as trainer:
        generator_of(trainer)([[2, 3]], 2)
        generator_of(trainer)([[2, 3]])
    assert trainer.vllm_generation.llm.limits == [2, 4]


def test_sagemaker_xlams_sampling_passes_the_check_and_reaches_vllm(toy, cli):
    recipe = runs.compose("experiment=sagemaker_xlam").trainer
    settings = [f"trainer.generation_kwargs.{key}={value}" for key, value in recipe["generation_kwargs"].items()]
    settings += [f"trainer.repetition_penalty={recipe['repetition_penalty']}", *toy, *SMALL]
    assert "Warning: trainer.vllm_importance_sampling_correction is turned off" in cli("check", *settings, *ON_A_GPU)
    with trainer_for(*settings) as trainer:
        generator_of(trainer)([[2, 3]])
    assert len(trainer.vllm_generation.llm.sampled) == 1


def test_transformers_names_are_translated():
    given = {"min_new_tokens": 2, "eos_token_id": 7, "stop_strings": ["a"], "do_sample": True, "top_k": None}
    assert sampling_params(given) == {"min_tokens": 2, "stop_token_ids": [7], "stop": ["a"]}
    assert {*ACCEPTED, *RENAMED.values()} <= vllm.SAMPLING_FIELDS
    assert RENAMED.keys() <= vars(GenerationConfig()).keys()


def test_options_that_vllm_or_trl_would_fail_on_are_refused(toy, cli):
    options = {"no_repeat_ngram_size": 3, "num_beams": 2, "seed": 1, "n": 2, "presense_penalty": 1}
    settings = [f"trainer.generation_kwargs.{key}={value}" for key, value in options.items()]
    output = cli("check", *toy, "rollout=vllm", *ON_A_GPU, *settings, status=2)
    assert all(f"generation_kwargs.{key}: training with vLLM cannot use it" in output for key in options)
    assert "Did you mean presence_penalty?" in output


def test_float32_gets_a_warning(toy, cli):
    assert "will not follow small updates" in cli("check", *toy, "rollout=vllm", "model.dtype=float32", *ON_A_GPU)


def test_the_pinned_releases_fit_our_transformers_trl_and_torch():
    root, (ours,) = CONF.parent, map(Requirement, Vllm.requirements)
    pins = dict(line.split("==") for line in (root / "constraints.txt").read_text().splitlines() if "==" in line)
    trls = next(r for r in map(Requirement, requires("trl")) if r.name == "vllm")
    chosen = {release: needs for release, needs in RELEASES.items() if release in ours.specifier}
    for release, (_, transformers) in chosen.items():
        assert release in trls.specifier
        assert pins["transformers"] in Requirement(f"x{transformers}").specifier
    assert tuple(torch_version for torch_version, _ in chosen.values()) == Vllm.torch_versions
    assert pins["torch"].startswith(Vllm.torch_versions[-1])
    extras = tomllib.loads((root / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert tuple(extras["vllm"]) == Vllm.requirements
