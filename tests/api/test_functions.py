"""`evaluate`, `export`, `compare` and `open_run`, called as a notebook or a web server calls them."""

import asyncio
import importlib
import inspect
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import pytest

import grpo_recipes
from grpo_recipes import InputError, compare, evaluate, export, open_run
from grpo_recipes.export.options import Options
from tests.support.chat_server import serving
from tests.support.models import CONFIG_DIR


def in_a_running_loop(function):
    async def cell():
        return function()

    return asyncio.run(cell())


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_export_stays_the_function_when_the_package_of_its_name_is_used():
    importlib.import_module("grpo_recipes.export.hub")
    assert inspect.isfunction(grpo_recipes.export)
    defaults = {name: each.default for name, each in list(inspect.signature(export).parameters.items())[2:]}
    assert defaults == {each.name: each.default for each in fields(Options)}


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: open_run("nowhere"), "has no run.json"),
        (lambda: evaluate("one", "two"), "takes one run"),
        (lambda: evaluate("sed=1"), "Did you mean seed?"),
        (lambda: compare(), "needs the folders"),
        (lambda: compare(["one", "two"]), "not by a list"),
    ],
)
def test_bad_input_raises(call, said):
    with pytest.raises(InputError, match=said):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("where", [in_a_running_loop, in_a_thread])
def test_a_run_is_opened_evaluated_compared_and_exported(finished, tmp_path, monkeypatch, where):
    path = shutil.copytree(finished().path, tmp_path / "rate=1")
    monkeypatch.chdir(tmp_path)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

    run = where(lambda: open_run(path))
    assert (run.status, run.stage, run.step, run.model, run.gate) == ("finished", "grpo", 12, path / "model", None)
    assert (len(run.samples()), len(run.metrics()), run.settings().eval.size) == (15, 12, 15)
    assert "Status: finished" in str(run)

    with serving(lambda request: {"content": "no"}) as server:
        results = [
            where(lambda: evaluate(each, server.setting, "eval.no_worse=true", config_dir=CONFIG_DIR))  # noqa: B023
            for each in (run, "rate=1")
        ]
    assert [(each.exit_status, each.gate.passed) for each in results] == [(4, False)] * 2
    assert results[0].folder != results[1].folder

    compared = where(lambda: compare(results[0], run))
    assert (compared.best.folders, compared.page) == ([path], None)
    assert compared.best.test["accuracy"] == run.evaluation["after"]["accuracy"]
    assert not list(tmp_path.glob("*.html"))

    exported = where(lambda: export(run, "served"))
    assert (exported.folder, exported.stage, exported.warnings) == (tmp_path / "served", "grpo", [])
    assert (exported.folder / "model.safetensors").exists()
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
