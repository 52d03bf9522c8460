"""What people type in other Hydra programs works here, or says why it has no effect."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from grpo_recipes.cli.help import verb_help
from grpo_recipes.cli.main import run_command
from grpo_recipes.cli.run_verbs import RUN_VERBS
from grpo_recipes.cli.verbs import VERBS
from grpo_recipes.run.compose import compose_run
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").mkdir()

    def run(*arguments, status=0):
        assert run_command(arguments) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "defaults",
    [
        "[config, override model: smollm2_135m, _self_]",
        "[model: smollm2_135m, dataset: builtin, _self_]",
        "[experiment: quickstart]",
        "[base]",
    ],
)
def test_a_config_of_ones_own(command, defaults):
    Path("mine/base.yaml").write_text("defaults: [override /model: smollm2_135m]\nseed: 1")
    Path("mine/main.yaml").write_text(f"defaults: {defaults}\nsteps: 7\nseed: 3\ntrainer:\n  max_steps: ${{steps}}")
    run = compose_run(["trainer.beta=0.5"], "mine", "main")
    assert (run.model.id, run.seed, run.trainer["max_steps"], run.trainer["beta"]) == (SMALL, 3, 7, 0.5)
    assert compose_run(["model=smollm3"], "mine", "main").model.id != SMALL
    for flags in (
        ["--config-dir=mine", "-cn", "main"],
        ["-cp", "mine", "--config-name=main.yaml"],
        ["-cn", "mine/main"],
    ):
        assert yaml.safe_load(command(*flags, "--cfg", "job"))["seed"] == 3


def test_config_path_finds_its_config_and_a_stored_one_composes_as_it_was(command):
    stored = runs.compose("dataset=builtin", "reward=math", "method=sft", "strategy=zero3").to_settings()
    Path("mine/config.yaml").write_text(yaml.safe_dump(stored))
    assert compose_run([], "mine", "config.yaml").to_settings() | {"origin": 0} == stored | {"origin": 0}
    assert "math_reward" in command("--config-path", "mine", "--cfg", "job")
    assert "no such YAML file" in command("data", "--config-name", "other", status=2)


def test_hydras_folder_is_the_runs(command):
    run = runs.compose("hydra.run.dir=out/${hydra.job.name}_${seed}_${now:%Y}", "dataset.path=${hydra:runtime.cwd}")
    assert run.output_dir.startswith("out/grpo_recipes_42_20")
    assert run.dataset.options["path"] == os.getcwd()
    assert "different folders" in command("data", "hydra.run.dir=a", "output_dir=b", status=2)


def test_a_key_of_ones_own_is_for_others_to_refer_to(command):
    assert runs.compose("+lr=0.5", "trainer.learning_rate=${lr}").trainer["learning_rate"] == 0.5
    printed = command("data", "dataset=builtin", "dataset.rows=1", "+remark=x", "hydra.job.chdir=true")
    assert "+remark has no effect" in printed
    assert "hydra.job.chdir has no effect" in printed
    assert "Did you mean seed" in command("data", "+sed=1", status=2)


@pytest.mark.slow
def test_a_glob_sweeps_into_hydras_folder(cli, tiny_model, tmp_path):
    toy = [f"model.id={tiny_model}", "experiment=toy", "eval.size=0", "+steps=1", "trainer.max_steps=${steps}"]
    cli("-m", *toy, "strategy=glob(lora*)", f"hydra.sweep.dir={tmp_path}/swept")
    assert [len(folder.read_metrics()) for folder in SweepFolder(tmp_path / "swept").runs()] == [1, 1]
    assert "matches nothing" in cli("-m", *toy, "strategy=glob(x*)", status=2)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("ch", "check"),
        ("check dataset=bu", "dataset=builtin"),
        ("dataset=file trainer.epsilon=1 dataset.no_c", "dataset.no_call_turns="),
        ("--config-dir mine reward=o", "reward=own"),
    ],
)
def test_tab_completion(command, monkeypatch, line, offered):
    Path("mine/reward").mkdir()
    Path("mine/reward/own.yaml").write_text("terms: {}")
    monkeypatch.setenv("COMP_LINE", f"grpo-recipes {line}")
    assert offered in command("-sc", "query=bash").split()


@pytest.mark.slow
def test_bash_completes_with_the_printed_script():
    script = 'eval "$(grpo-recipes -sc install=bash)"; COMP_LINE="grpo-recipes strategy=ql" COMP_CWORD=1; '
    script += 'hydra_bash_completion; echo "${COMPREPLY[@]}"'
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).strip() == "strategy=qlora"


@pytest.mark.parametrize("verb", sorted((VERBS | RUN_VERBS).keys() - {"train"}))
def test_every_verb_has_its_own_help(command, verb):
    assert f"example: grpo-recipes {verb} " in verb_help(verb) == command(verb, "--help").strip()


@pytest.mark.parametrize(
    "setting",
    ["tools.max_turns=2", "sandbox.seconds=9", "eval.concurrency=2", "reward.strict=false", "trainer.vllm_mode=server"],
)
def test_a_setting_without_effect_gets_a_warning(cli, toy, setting):
    key = setting.partition("=")[0]
    printed = cli("check", *toy, setting, "trainer.beta=0.1", "strategy.lora.r=4")
    assert f"{key} has no effect" in printed
    assert printed.count("no effect") == 1


def test_a_continued_adapter_keeps_its_rank(cli, toy, finished):
    assert "strategy.lora.r has no effect" in cli("check", *toy, f"model.id={finished().path}", "strategy.lora.r=4")
