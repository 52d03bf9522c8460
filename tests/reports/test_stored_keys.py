"""An earlier release stored keys that were typed into settings. Such a run opens and resumes, and passes none on."""

import json

import pytest
import yaml

from grpo_recipes import InputError, Run
from grpo_recipes.worker import wandb_content
from tests.support import runs

TYPED = {
    "eval.request.extra_headers.Authorization": "Bearer stored-long-ago",
    "eval.request.extra_query.password": "sesame",
}
KEYS = ("stored-long-ago", "sesame")


@pytest.fixture
def stored(finished, copy_of):
    folder = copy_of(finished())
    settings = yaml.safe_load(folder.config.read_text())
    for path, value in TYPED.items():
        section, name = path.split(".")[2:]
        settings["eval"]["request"][section] = {name: value}
        settings["origin"]["overrides"].append(f"{path}='{value}'")
    folder.config.write_text(yaml.safe_dump(settings, sort_keys=False))
    folder.update_state(warnings=["The server said: No, stored-long-ago."])
    return folder


def keys_in(text):
    return [key for key in KEYS if key in text]


def test_the_pages_the_export_and_wandb_get_no_key(stored, finished, cli, tmp_path):
    output = cli("report", stored.path) + cli("compare", stored.path, finished().path, f"out={tmp_path}/both.html")
    cli("export", stored.path, tmp_path / "model")
    files = [stored.report, tmp_path / "both.html", tmp_path / "both.csv", tmp_path / "model/README.md"]
    assert "extra_headers.Authorization=&lt;secret&gt;" in stored.report.read_text()
    assert not keys_in(output + "".join(file.read_text() for file in files))
    run = Run.from_folder(stored)
    with_text = run.model_copy(update={"wandb": run.wandb.model_copy(update={"log_text": True})})
    assert not keys_in(json.dumps(wandb_content.config_of(with_text)))


def test_it_resumes_with_its_own_values_and_a_new_run_may_not_copy_them(stored, cli, tmp_path):
    assert "finished already" in cli("resume", stored.path)
    assert Run.from_folder(stored).eval.request["extra_query"] == {"password": "sesame"}
    with pytest.raises(InputError, match="configs are stored"):
        runs.compose(*Run.from_folder(stored).origin.overrides, f"output_dir={tmp_path}/new")


def test_the_key_can_be_taken_out_of_it(stored, cli):
    assert "finished already" in cli("resume", stored.path, *(f"{path}=null" for path in TYPED))
