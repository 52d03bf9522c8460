"""A damaged file of a run gets a message that names it, and keeps from working only the verbs that need it."""

import json
import shutil

import pytest

from grpo_recipes.store.folder import RunFolder
from grpo_recipes.store.sweep import SweepFolder
from tests.support import runs

pytestmark = pytest.mark.slow

DAMAGE = {
    "zeros": lambda content: b"\0" * 40 + content[40:],
    "bytes": lambda content: b"\xff\xfe\xfd\n" + content,
    "list": lambda content: b"[1]\n",
    "keys": lambda content: b'{"format": 1}\n',
}
RESULTS = ["metrics.jsonl", "eval.json", "eval_samples.jsonl", "eval_before.jsonl", "config.yaml"]


@pytest.fixture
def copied(finished, tmp_path):
    return RunFolder(shutil.copytree(finished().path, tmp_path / "run"))


@pytest.mark.parametrize("name", RESULTS)
def test_status_and_logs_work_and_the_verbs_that_would_mislead_refuse(copied, cli, tmp_path, name):
    file, compare = copied.path / name, f"out={tmp_path / 'page.html'}"
    sound, named = file.read_bytes(), f"{file} cannot be read"
    for damage in DAMAGE.values():
        file.write_bytes(damage(sound))
        before = runs.file_contents(tmp_path)
        for verb in ("status", "stop", "fetch"):
            output = cli(verb, copied.path)
            assert "Status: finished" in output
            assert output.count(f"warning: {named}") == 1
        assert copied.read_log() in cli("logs", copied.path)
        for verb, *rest in (["report"], ["compare", compare], ["export", tmp_path / "model"]):
            assert f"error: {named}" in cli(verb, copied.path, *rest, status=2)
        assert runs.file_contents(tmp_path) == before


def test_every_verb_names_a_damaged_state(copied, cli, tmp_path):
    sound = copied.state.read_bytes()
    lacking = [{k: v for k, v in json.loads(sound).items() if k != key} for key in ("status", "job", "model")]
    for content in [*(damage(sound) for damage in DAMAGE.values()), b"", *(json.dumps(s).encode() for s in lacking)]:
        copied.state.write_bytes(content)
        for verb in ("status", "logs", "stop", "fetch", "report", "compare", "resume", "eval"):
            assert f"{copied.state} cannot be read" in cli(verb, copied.path, status=2)
        assert f"{copied.state} cannot be read" in cli("export", copied.path, tmp_path / "model", status=2)


@pytest.mark.parametrize("name", ["eval_samples.jsonl", "data/test.jsonl", "config.yaml"])
def test_a_file_that_was_cut_at_the_end_of_a_line_is_noticed(copied, cli, name):
    file = copied.path / name
    text = file.read_text()
    file.write_text(text[: text.index("\ntrainer:" if name == "config.yaml" else "\n") + 1])
    assert f"{file} cannot be read" in cli("report", copied.path, status=2)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_that_an_editor_saved_read_as_before(copied, cli, newline):
    before = cli("status", copied.path), copied.read_metrics(), copied.read_samples()
    for name in (*RESULTS, "run.json"):
        file = copied.path / name
        file.write_text(file.read_text().strip(), encoding="utf-8-sig", newline=newline)
    assert (cli("status", copied.path), copied.read_metrics(), copied.read_samples()) == before


def test_a_run_that_lost_its_evaluation_does_not_claim_that_it_held_out_nothing(copied, cli):
    copied.evaluation.unlink()
    cli("report", copied.path)
    assert "its eval.json is missing" in copied.report.read_text()


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json", "tokenizer.json"])
def test_a_damaged_model_is_not_exported(copied, cli, tmp_path, name):
    file = copied.model / name
    file.write_bytes(file.read_bytes()[:-9])
    assert f"{file} cannot be read" in cli("export", copied.path, tmp_path / "model", "merge=false", status=2)
    assert not (tmp_path / "model").exists()


def test_a_resume_mends_the_history_from_its_checkpoint(copied, finished, cli):
    shutil.rmtree(copied.checkpoints / "checkpoint-12")
    copied.update_state(status="failed", checkpoint=9)
    for file in set(copied.results) - {copied.sft.metrics}:
        file.write_bytes(DAMAGE["zeros"](file.read_bytes()))
    cli("resume", copied.path)
    assert copied.read_state()["resumed_from_step"] == 9
    runs.assert_same_run(copied, finished())


def test_answers_before_training_are_kept_only_if_all_are_there(copied):
    copied.keep_baseline_only_with(15)
    assert len(copied.read_baseline()) == 15
    copied.baseline.write_bytes(copied.baseline.read_bytes()[:-9])
    copied.keep_baseline_only_with(15)
    assert not copied.baseline.exists()


def test_a_sweep_shows_its_sound_points_and_names_a_damaged_index(finished, cli, tmp_path):
    sweep = SweepFolder(tmp_path)
    first, _ = (shutil.copytree(finished().path, sweep.place({"seed": seed}, ["seed"])) for seed in "12")
    sweep.save()
    (first / "run.json").write_text("")
    output = cli("stop", tmp_path, status=2)
    assert f"{first}/run.json cannot be read" in output
    assert "=== seed-2 ===\nStatus: finished" in output
    sound = sweep.index.read_bytes()
    for damage in DAMAGE.values():
        sweep.index.write_bytes(damage(sound))
        for verb in ("status", "logs", "stop", "fetch", "report", "compare", "resume"):
            assert "name the folders of the sweep's points" in cli(verb, tmp_path, status=2)
