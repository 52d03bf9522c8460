"""A program that was written against the release's names, targets and settings still works."""

import importlib
import inspect
import itertools
import json
from pathlib import Path

import pytest
import yaml

import grpo_recipes
from grpo_recipes import Dropped, Episode, Example, Hardware, InputError, Result, Run, ServiceError, Verdict, compose
from tests.release.support import as_released, assert_keeps, read_json, upgraded

RELEASES = ["46a96bc", "915b95a"]
GROUPS_WITH_TARGETS = ("dataset", "reward", "tools", "backend")


def settings_of(run):
    return run.model_dump(mode="json", by_alias=True)


def released_settings():
    """For each option of each group, the settings that the release composed of it."""
    composed = read_json("interface.json")["settings"]
    return {upgraded(name): {k: v for k, v in each.items() if k != "origin"} for name, each in composed.items()}


def leaves(settings, prefix=""):
    for key, value in settings.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def as_override(key, value):
    return f"{key}='{value}'" if isinstance(value, str) else f"{key}={json.dumps(value)}"


def test_each_name_takes_its_arguments_by_position_and_by_keyword():
    for name, released in read_json("interface.json")["names"].items():
        assert name in grpo_recipes.__all__
        if not released:
            continue
        today = inspect.signature(getattr(grpo_recipes, name))
        named = [p["name"] for p in released if p["kind"] != "VAR_POSITIONAL"]
        positional = [p["name"] for p in released if p["kind"] == "POSITIONAL_OR_KEYWORD"]
        today.bind(**dict.fromkeys(named))
        today.bind(**dict.fromkeys(p["name"] for p in released if p["required"] and p["name"] in named))
        assert today.bind(*positional).arguments == {word: word for word in positional}, name


def test_the_value_types_keep_their_attributes_and_defaults():
    def attributes(value, names):
        return [getattr(value, name) for name in names.split()]

    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert attributes(Example("1", messages), "id messages tools answer") == ["1", messages, [], None]
    assert Example("1", messages, [{"name": "f"}], 5) == Example("1", messages, tools=[{"name": "f"}], answer=5)
    assert attributes(Dropped("1", "empty"), "id reason detail") == ["1", "empty", None]
    assert attributes(Verdict(True), "correct lenient name_match mistake credit") == [True, None, None, None, 0]
    assert attributes(Verdict(False, credit=0.5, mistake="sign"), "correct mistake credit") == [False, "sign", 0.5]
    assert attributes(Hardware(2), "processes nodes gpu memory_gb disk_gb") == [2, 1, None, None, None]
    assert attributes(Hardware(8, 2, "H100", 80, 500), "world_size has_bfloat16 disk_gb") == [16, True, 500]

    episode = Episode("Hello", messages, tokens=3)
    assert isinstance(episode, str)
    assert episode == "Hello"
    costs = attributes(episode, "messages calls turns tokens seconds joules ending")
    assert costs == [messages, [], 1, 3, 0, None, "answered"]

    evaluation = {"validation": {"after": {"accuracy": 0.25}}}
    result = Result("finished", None, Path("run"), evaluation)
    assert attributes(result, "status reason folder evaluation") == ["finished", None, Path("run"), evaluation]
    assert (result.objective, Result("failed", "why", Path("run"), None).objective) == (0.25, None)


def test_the_errors_are_raised_and_caught_as_before():
    with pytest.raises(InputError, match="sed") as caught:
        compose("sed=1")
    assert str(caught.value) == "\n".join(caught.value.problems)
    error = InputError("one", "two", warnings=["three"])
    assert (str(error), error.problems, error.warnings) == ("one\ntwo", ("one", "two"), ("three",))
    assert str(ServiceError("down")) == "down"
    assert not issubclass(ServiceError, InputError)


def test_a_run_shows_its_settings_as_frozen_attributes():
    run = compose("experiment=say_yes", "seed=7", "backend.dry_run=true", "output_dir=new", config_dir=Path("mine"))
    assert isinstance(run, Run)
    assert (run.seed, run.output_dir, run.model.id, run.eval.size) == (7, "new", "example/tiny", 20)
    assert (run.trainer["max_steps"], run.dataset.train_size, run.dataset.rows) == (4, 11, 80)
    assert (run.reward.terms["share"].weight, run.batch.prompts_per_step) == (1, 2)
    with pytest.raises(ValueError, match="frozen"):
        run.seed = 8
    with pytest.raises(TypeError):
        run.trainer["max_steps"] = 5


def test_each_target_resolves_under_its_released_name():
    files = Path("conf").rglob("*.yaml")
    values = [pair for file in files for pair in leaves(yaml.safe_load(file.read_text(encoding="utf-8")) or {})]
    targets = {value for key, value in values if key.endswith("_target_")}
    assert len(targets) >= 28
    for target in targets:
        module, _, name = target.rpartition(".")
        assert callable(getattr(importlib.import_module(module), name)), target


def released_sections():
    """Composing takes a third of a second, so each yield holds one option of each group that has another."""
    composed = released_settings()
    options = [[option for option in composed if option.startswith(f"{group}=")] for group in GROUPS_WITH_TARGETS]
    for together in itertools.zip_longest(*options):
        yield {option: composed[option][option.partition("=")[0]] for option in together if option}


@pytest.mark.slow
def test_each_target_binds_its_released_keys():
    """As in a copy that somebody made of a shipped file. Composing binds each target to its section."""
    for options in released_sections():
        sections = {option.partition("=")[0]: section for option, section in options.items()}
        for group, section in sections.items():
            Path("mine", group).mkdir(exist_ok=True)
            Path("mine", group, "copy.yaml").write_text(yaml.safe_dump(section), encoding="utf-8")
        assert_keeps(settings_of(compose(*(f"{group}=copy" for group in sections), config_dir="mine")), sections)


@pytest.mark.slow
def test_each_option_of_each_group_is_still_there_with_its_keys():
    """A shipped value may change. That each released value can still be asked for is the next test."""
    others = {name: value for name, value in released_settings().items() if not name.startswith(GROUPS_WITH_TARGETS)}
    cases = [([option], settings) for option, settings in others.items()]
    for options in released_sections():
        cases.append((options, {option.partition("=")[0]: section for option, section in options.items()}))
    for options, released in cases:
        today = dict(leaves(settings_of(compose(*options))))
        assert [key for key, _ in leaves(released) if key not in today] == [], options


@pytest.mark.slow
def test_each_key_can_be_typed_with_its_released_value():
    typed = set()
    for option, released in released_settings().items():
        new = {key: value for key, value in leaves(released) if key not in typed}
        if new:
            run = compose(option, *(as_override(key, value) for key, value in new.items()))
            assert as_released(dict(leaves(settings_of(run))), new) == new, option
        typed |= new.keys()
    assert len(typed) > 150


@pytest.mark.slow
def test_the_flags_are_still_taken(cli, capsys):
    assert "n_trials: 12" in cli("sweep=optuna", "--cfg", "hydra")
    for flags in (
        ["--config-dir", "mine", "--config-name", "config", "--cfg", "job", "--resolve", "--package", "trainer"],
        ["-cd", "mine", "-cn", "config", "-c", "job", "--resolve", "-p", "trainer"],
    ):
        assert yaml.safe_load(cli("experiment=say_yes", *flags))["learning_rate"] == 1.5e-3
    assert cli("--version").startswith("grpo-recipes ")
    assert cli("-h") == cli("--help")
    run = "runs/episodes"
    assert cli("logs", run, "-f") == cli("logs", run, "--follow") != ""
    with pytest.raises(SystemExit, match=r"^0$"):
        cli("--hydra-help")
    assert "Hydra" in capsys.readouterr().out
