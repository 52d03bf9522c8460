"""The logic of `scripts/benchmark gpu`. `scripts/benchmark rehearse` runs the command itself."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
import torch

from benchmarks import step_time, workloads
from benchmarks.gpu import model, results, schedule, timing
from benchmarks.gpu.options import Options
from benchmarks.gpu.parts import NAMES, TIMED, choose
from benchmarks.gpu.paths import ROOT
from grpo_recipes import InputError, compose
from tests.support import runs

# Like torchrun, its child has a session of its own. Neither ends when it is asked to.
HANGS = """
import pathlib, signal, subprocess, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path(sys.argv[1] + ".new").write_text(str(child.pid))
pathlib.Path(sys.argv[1] + ".new").rename(sys.argv[1])
time.sleep(600)
"""


def part(folder, name, program="", *arguments, spare=False):
    return schedule.Part(name, [sys.executable, "-c", program, *map(str, arguments)], folder / name, spare)


def run_parts(folder, *parts, seconds=600):
    return schedule.run_parts(list(parts), time.monotonic() + seconds, folder, dict(os.environ))


@pytest.mark.parametrize(
    ("asked", "has_model", "expected"),
    [
        (None, False, list(NAMES)),
        (["zero3"], False, ["model", "zero3-stock", "zero3-ours"]),
        (["lora-compiled", "zero2"], True, ["zero2-stock", "zero2-ours", "lora-compiled"]),
        (["tests"], False, ["tests"]),
        (["model"], True, ["model"]),
    ],
)
def test_parts_run_separately(asked, has_model, expected):
    assert choose(asked, has_model) == expected


def test_the_command_starts_with_the_standard_library_alone():
    subprocess.run([sys.executable, "-S", "-m", "benchmarks.gpu", "--help"], cwd=ROOT, check=True, capture_output=True)


def test_a_failure_loses_no_other_part_and_results_are_written_as_they_come(tmp_path):
    reads = "import sys; sys.exit('no memory' not in open(sys.argv[1]).read())"
    statuses = run_parts(
        tmp_path,
        part(tmp_path, "fails", "raise SystemExit('no memory')"),
        part(tmp_path, "crashes", "import os; os.kill(os.getpid(), 9)"),
        part(tmp_path, "cannot", f"raise SystemExit({schedule.LEFT_OUT})"),
        part(tmp_path, "reads", reads, tmp_path / "summary.txt"),
    )
    assert statuses == {"fails": "failed", "crashes": "failed", "cannot": "left out", "reads": "passed"}
    assert "killed by SIGKILL" in (tmp_path / "summary.txt").read_text()


def test_a_part_that_hangs_is_ended_with_its_workers_and_the_next_one_runs(tmp_path, monkeypatch):
    pid_file, wait = tmp_path / "pid", subprocess.Popen.wait

    def runs_out_once_it_hangs(process, timeout=None):
        if HANGS not in process.args or timeout == schedule._GRACE_SECONDS:
            return wait(process, timeout)
        assert timeout <= 400
        runs.wait_until(pid_file.exists)
        workers.append(psutil.Process(int(pid_file.read_text())))
        return wait(process, 0)

    workers = []
    monkeypatch.setattr(schedule, "_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(subprocess.Popen, "wait", runs_out_once_it_hangs)
    statuses = run_parts(tmp_path, part(tmp_path, "hangs", HANGS, pid_file), part(tmp_path, "next"))
    assert statuses == {"hangs": "out of time", "next": "passed"}
    runs.wait_until(lambda: not runs.is_alive(workers[0]), seconds=30)
    assert not (tmp_path / "hangs").exists()


def test_the_deadline_ends_a_part_and_starts_no_other(tmp_path):
    parts = part(tmp_path, "sleeps", "import time; time.sleep(600)"), part(tmp_path, "late", spare=True)
    statuses = run_parts(tmp_path, *parts, seconds=0.5)
    assert statuses == {"sleeps": "out of time", "late": "not started"}


def test_no_part_can_take_the_time_of_those_after_it_unless_they_are_spare(tmp_path):
    needed, spare = part(tmp_path, "needed"), part(tmp_path, "spare", spare=True)
    limits = [schedule.time_limit(480, later) for later in ([needed] * 6, [needed, spare], [spare], [])]
    assert limits == [120, 320, 480, 480]


def test_the_ratio_is_against_the_quickest_of_trls_runs_that_did_the_same_work():
    ours = {"setup": "H100", "strategy": "lora", "shares": True, "reply_tokens": 30, "wall_time": 2}
    stock = ours | {"shares": False, "wall_time": 10}
    quick = stock | {"wall_time": 1}
    unlike = [quick | {"setup": "A100"}, quick | {"strategy": "zero3"}, quick | {"reply_tokens": 20}]
    assert results.ratio(ours, [ours, stock, stock | {"wall_time": 6}, *unlike]) == 3
    assert results.ratio(ours, [ours, *unlike]) is None
    assert results.ratio(stock, [ours, stock]) is None


@pytest.mark.parametrize("strategy", ["lora", "zero2", "zero3"])
def test_both_sides_have_the_same_settings(strategy):
    options = Options("out", "work", False, layers=36, prompts=16, steps=3, processes=8)
    stock, ours = (
        compose(*timing.overrides(TIMED[f"{strategy}-{side}"], options), "output_dir=run").to_settings()
        for side in ("stock", "ours")
    )
    assert {key for key in ours if ours[key] != stock[key]} == {"share_prompts", "origin"}


def test_stock_trl_gets_the_largest_micro_batch_that_fits_and_a_smaller_one_if_memory_runs_out(tmp_path, monkeypatch):
    def plan_of(run, known):
        needs = SimpleNamespace(needed=(10 + 2 * run.batch.per_device) * 2**30)
        return SimpleNamespace(run=run, estimate=needs, hardware=SimpleNamespace(memory_gb=100))

    def execute(plan):
        tried.append(plan.run.batch.per_device)
        plan.run.folder.path.mkdir()
        plan.run.folder.log.write_text("torch.OutOfMemoryError: CUDA out of memory." if tried[-1] > 16 else "")
        return SimpleNamespace(status="failed" if tried[-1] > 16 else "finished", reason=None)

    tried, options = [], Options("out", "work", False, layers=36, prompts=16, steps=3, processes=1)
    monkeypatch.setattr(timing, "checked_plan", plan_of)
    monkeypatch.setattr(timing, "execute", execute)
    timing.first_that_fits(timing.plans(TIMED["lora-stock"], options, tmp_path))
    assert tried == [32, 16]


def measure(state=(), cut_off=0.0):
    usual = {"share_prompts": True, "distributed": "zero3", "data": {"mean_prompt_tokens": 400}}
    usual |= dict.fromkeys(("peak_memory_bytes", "estimated_memory_bytes", "dtype", "versions"))
    step = {"completions/clipped_ratio": cut_off, "completions/mean_length": 30, "full_match_rate": 0.5}
    steps = [step | dict.fromkeys(timing._TIMES, seconds) for seconds in (100, 3, 2, 9)]
    return timing.figures(TIMED["zero3-ours"], usual | dict(state), steps)


def test_the_time_is_the_median_of_the_steps_after_the_warm_up():
    assert measure()["wall_time"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": {"share_prompts": False}}, "measured the other side"),
        ({"state": {"distributed": "none"}}, "not zero3"),
        ({"cut_off": 1.0}, "100% of the replies did not end"),
    ],
)
def test_a_run_that_was_not_what_its_name_says_gives_no_figure(change, message):
    with pytest.raises(InputError, match=message):
        measure(**change)


def test_the_large_model_has_no_zeros_and_gives_the_small_ones_logits():
    torch.manual_seed(0)
    small = model.random_model(model.SMALL | {"vocab_size": 21, "initializer_range": 0.2}, 2, 0, torch.float32)
    grouped = {"vocab_size": 50, "num_attention_heads": 8, "num_key_value_heads": 2}
    large = model.random_model(model.NARROW | grouped, 5, 0, torch.float32)
    model.build_into(large, small)
    ids = torch.randint(1, 20, (2, 12))
    words = [*range(20), *[20] * 30]
    torch.testing.assert_close(large(ids).logits, small(ids).logits[..., words], atol=0.01, rtol=0)
    assert all((weight != 0).float().mean() > 0.95 for weight in large.parameters())


def test_an_untaught_model_is_refused():
    tokenizer, rows = model.train_tokenizer([]), model.task.examples(4)
    tokenizer.pad_token = tokenizer.eos_token
    torch.manual_seed(0)
    untaught = model.random_model(model.SMALL | {"vocab_size": len(tokenizer)}, 1, 1, torch.float32)
    shares = model.sample_shares(untaught, tokenizer, rows, ["a prompt"] * 4)
    with pytest.raises(SystemExit, match="0% are well-formed"):
        model.require_taught(shares)


def test_the_other_benchmarks_keep_their_rows_and_rates_whatever_the_defaults_are(tmp_path):
    options = SimpleNamespace(seed=0, data=None, warmup=0, steps=3, prompts=None)
    settings = step_time.timed(step_time.WORKLOADS["main"], options)
    rates = [compose(*settings, f"strategy={name}").trainer["learning_rate"] for name in ("lora", "zero3")]
    assert rates == [2e-5, 1e-6]

    tools, call = [{"name": "f", "description": "", "parameters": {}}], {"name": "f", "arguments": {}}
    rows = [{"query": f"q{n}", "tools": tools, "answers": [call] * (1 + n // 4)} for n in range(8)]
    path = str(runs.write_jsonl(tmp_path / "xlam.jsonl", rows))
    drawn = workloads.examples(path, rows=2, seed=0, supervised=False, tool_factor=1, essay=False)
    assert [len(row.answer) for row in drawn] == [1, 1]


def test_the_script_runs_its_own_copy_of_the_repository_from_any_folder(tmp_path):
    (tmp_path / "benchmarks.py").write_text("raise SystemExit('another copy')")
    command, environment = [ROOT / "scripts/benchmark", "gpu", "--help"], os.environ | {"PYTHON": sys.executable}
    assert "--parts" in subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
