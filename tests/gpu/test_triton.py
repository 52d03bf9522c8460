import os
import subprocess
import sys

import pytest

from grpo_recipes import Hardware, compose
from grpo_recipes.engine.triton import settings_that_need_triton
from grpo_recipes.launch.checks.settings import check_hardware

# The libraries look for Triton in this way, as they are imported.
TORCH = "import importlib.util, os\nprint(importlib.util.find_spec('triton') is not None, flush=True)\nos._exit(0)\n"


@pytest.fixture
def without_compiler(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(("compiler", "headers"), [(False, True), (True, False), (True, True)])
def test_a_worker_shows_triton_to_torch_only_where_it_can_compile(without_compiler, tmp_path, compiler, headers):
    (tmp_path / "triton.py").touch()
    (tmp_path / "torch.py").write_text(TORCH)
    if compiler:
        (tmp_path / "gcc").touch(0o755)
    if headers:
        (tmp_path / "Python.h").touch()
    worker = (
        "import sysconfig; from grpo_recipes.worker import __main__ as worker\n"
        f"sysconfig.get_path = lambda name: {str(tmp_path)!r}\n"
        f"worker.main(worker.RunFolder(worker.Path({str(tmp_path)!r})))"
    )
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"}
    seen = subprocess.run([sys.executable, "-c", worker], env=environment, capture_output=True, text=True)
    assert seen.stdout.strip() == str(compiler and headers), seen.stderr


@pytest.mark.parametrize(
    ("override", "setting"),
    [
        ("rollout=vllm", "rollout=vllm"),
        ("model.attention=flex_attention", "model.attention=flex_attention"),
        ("trainer.use_liger_kernel=true", "trainer.use_liger_kernel"),
        ("trainer.torch_compile_mode=default", "trainer.torch_compile"),
    ],
)
def test_what_has_no_plain_kernel_is_refused_without_a_compiler(without_compiler, override, setting):
    findings = check_hardware(compose(override), Hardware(1, gpu="H100"))
    assert any(finding.refuses and finding.text.startswith(f"{setting} uses Triton") for finding in findings)


@pytest.mark.parametrize("override", ["strategy=lora", "strategy=zero3", "strategy=qlora", "rollout=vllm_server"])
def test_other_runs_need_no_compiler(override):
    assert not settings_that_need_triton(compose(override))
