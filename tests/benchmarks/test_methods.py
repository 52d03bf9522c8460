import re
import sys

import pytest

from benchmarks import methods
from tests.support import runs


@pytest.mark.slow
def test_the_benchmark_trains_each_method_and_a_plain_trainer_for_as_long(tiny_model, tmp_path, monkeypatch, capsys):
    settings = [f"model.id={tiny_model}", "eval.size=2", "check.ignore=[rewards]", "trainer.max_completion_length=4"]
    settings += ["batch.prompts_per_step=1", "trainer.max_steps=2", "sft.max_steps=2", "sft:eval.every_steps=1"]
    arguments = ["--out", str(tmp_path), "--methods", "sft", "guided", "plain_sft", "--seconds", "1", "--seeds", "7"]
    monkeypatch.setattr(sys, "argv", ["methods", *arguments, "--set", *settings])
    methods.main()
    assert re.findall(r"^(\w+) +\d+ s ", capsys.readouterr().out, re.MULTILINE) == ["sft", "guided", "plain_sft"]
    assert (tmp_path / "seed-7/methods.png").read_bytes().startswith(b"\x89PNG")
    sft, guided, plain = (methods.RunFolder(tmp_path / "seed-7" / name) for name in ("sft", "guided", "plain_sft"))
    assert all(runs.stored_settings(folder)["seed"] == 7 for folder in (sft, guided, plain))
    assert guided.shared_baseline.exists()
    assert plain.read_evaluation()["stages"][1]["seconds"] >= 1
    times = [seconds for seconds, _ in methods._curve(sft, sft.read_evaluation())]
    assert times == pytest.approx([0, (steps := sft.sft.read())[0]["step_time"], sum(s["step_time"] for s in steps)])
