"""The verbs that read a run folder give the numbers that the release stored in it."""

import html
from pathlib import Path

import pytest

from tests.release.support import assert_keeps, assert_same_evaluation, contents, read_csv, read_json, read_lines

RELEASES = ["46a96bc"]
FINISHED = ["lora", "zero3", "quickstart", "episodes", "sagemaker"]
STOPPED = ["lora_stopped", "quickstart_stopped"]


def percentages(run):
    evaluation = read_json(run / "eval.json")
    return [f"{evaluation[side][key]:.1%}" for side in ("before", "after") for key in ("accuracy", "low", "high")]


def assert_in_order(parts, text):
    for part in parts:
        assert part in text
        text = text.partition(part)[2]


@pytest.mark.parametrize("name", FINISHED + STOPPED)
def test_status_says_how_far_the_run_came(cli, release, name):
    stored = release / "runs" / name
    state, last = read_json(stored / "run.json"), read_lines(stored / "metrics.jsonl")[-1]
    output = cli("status", f"runs/{name}", status=3 if name in STOPPED else 0)
    assert f"Status: {state['status']}" in output
    assert f"Step {last['step']} of {state['max_steps']}: reward {last['reward']:.2f}" in output
    assert_in_order([state["reason"]] if name in STOPPED else percentages(stored), output)
    assert read_json(f"runs/{name}/run.json") == state


def test_status_covers_each_point_of_a_sweep(cli, release):
    points = [release / "runs/sweep" / point["folder"] for point in read_json("runs/sweep/sweep.json")["points"]]
    assert_in_order(
        [part for point in points for part in (point.name, *percentages(point))], cli("status", "runs/sweep")
    )


def test_a_fetched_run_needs_no_account_for_its_job_log_and_model(cli, release):
    stored = release / "runs/sagemaker"
    assert read_json(stored / "run.json")["job"]["where"] in cli("status", "runs/sagemaker")
    log = cli("logs", "runs/sagemaker")
    assert log == (stored / "run.log").read_text(encoding="utf-8")
    assert "step 4: reward" in log
    assert cli("logs", "runs/sagemaker", "follow=true") == log
    assert "Status: finished" in cli("stop", "runs/sagemaker")
    assert contents("runs/sagemaker/model") == contents(stored / "model")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zero3", "episodes", "sagemaker", "quickstart_stopped"])
def test_report_draws_the_stored_results_again(cli, release, name):
    run, stored = Path("runs", name), release / "runs" / name
    for file in ("report.html", "metrics.csv", "eval_samples.csv"):
        (run / file).unlink()
    cli("report", run)
    for table in ("metrics.csv", "eval_samples.csv"):
        assert_keeps(read_csv(run / table), read_csv(stored / table))
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    page = html.unescape((run / "report.html").read_text(encoding="utf-8"))
    expected = [read_json(stored / "run.json")["reason"]] if name in STOPPED else percentages(stored)
    assert [text for text in ["<svg", "experiment=", *expected] if text not in page] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "table"),
    [
        (["runs/sweep"], "runs/sweep/compare.csv"),
        (["runs/lora", "runs/zero3", "runs/lora_longer", "out=compared.html"], "compared.csv"),
    ],
    ids=["sweep", "runs"],
)
def test_compare_gives_the_table_of_the_release(cli, release, arguments, table):
    Path(table).unlink()
    output, rows = cli("compare", *arguments), read_csv(release / table)
    assert_keeps(read_csv(table), rows)
    assert_in_order([row["test after"] for row in rows], output)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zero3", "sagemaker"])
def test_eval_repeats_the_stored_evaluation(cli, release, name):
    cli("eval", f"runs/{name}", "--config-dir=mine")
    (result,) = Path("runs", name, "evals").iterdir()
    assert_same_evaluation(result, release / "runs" / name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lora", "zero3", "quickstart", "sagemaker"])
def test_an_exported_model_gives_the_stored_answers(cli, release, name):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    stored = release / "runs" / name
    cli("export", f"runs/{name}", "served")
    assert not Path("served/adapter_config.json").exists()
    model, tokenizer = AutoModelForCausalLM.from_pretrained("served"), AutoTokenizer.from_pretrained("served")
    rows = {row["id"]: row for row in read_lines(stored / "data/test.jsonl")}
    samples = read_lines(stored / "eval_samples.jsonl")[:8]
    assert any(sample["before"]["completion"] != sample["after"]["completion"] for sample in samples)
    for sample in samples:
        row = rows[sample["id"]]
        prompt = tokenizer.apply_chat_template(
            row["messages"], tools=row["tools"] or None, add_generation_prompt=True, tokenize=False
        )
        assert prompt == row["prompt"]
        inputs = tokenizer(prompt, return_tensors="pt")
        reply = model.generate(**inputs)[0, inputs.input_ids.size(1) :]
        assert tokenizer.decode(reply).removesuffix("<end>").strip() == sample["after"]["completion"]
    assert_in_order(percentages(stored)[3:], Path("served/README.md").read_text(encoding="utf-8"))
