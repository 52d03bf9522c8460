"""A run that was given GPUs never trains on the CPU."""

import os
import subprocess

import pytest
import torch

from grpo_recipes import Hardware
from grpo_recipes.backends import local
from tests.support import runs
from tests.support.sandbox import ROOT

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that can use no GPU")


@pytest.mark.parametrize("sign", ["named", "counted", "device file"])
def test_a_local_launch_is_refused(cli, toy, tmp_path, monkeypatch, sign):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if sign == "named":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    elif sign == "counted":
        # torch counts through NVML, which also works with a driver that is too old for CUDA.
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    else:
        (tmp_path / "nvidia0").touch()
        monkeypatch.setattr(local, "_DEVICES", tmp_path)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert "CUDA_VISIBLE_DEVICES to an empty value" in cli(*toy, status=2)
    if sign != "counted":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        assert local.Local().hardware(runs.compose(*toy)).gpu is None


@pytest.mark.slow
def test_the_workers_of_any_backend_fail_before_they_load_the_model(toy, monkeypatch):
    monkeypatch.setattr(local.Local, "hardware", lambda self, run: Hardware(1, gpu="A100"))
    folder = runs.train(*toy, status="failed")
    assert "was given GPUs" in folder.result().reason
    assert "device" not in folder.read_state()


@pytest.mark.parametrize(
    ("driver", "before", "after"),
    [
        ("550.163.01", None, "COMPAT"),
        ("580.65.06", "/lib", "COMPAT:/lib"),
        ("580.105.08", "/lib", "/lib"),
        ("1000.1", None, ""),
        ("NVIDIA-SMI has failed", None, ""),
    ],
)
def test_the_images_libcuda_is_used_only_with_an_older_driver(tmp_path, driver, before, after):
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so.580.105.08")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\necho {driver}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = (ROOT / "grpo_recipes/backends/remote/scripts/cuda_compat.sh").read_text()
    script = script.replace("/usr/local/cuda/compat", str(tmp_path))
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | ({"LD_LIBRARY_PATH": before} if before else {})
    command = ["bash", "-euo", "pipefail", "-c", script + "sh -c 'echo \"$LD_LIBRARY_PATH\"'"]
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == after.replace("COMPAT", str(tmp_path))
