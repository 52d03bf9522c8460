import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from grpo_recipes.backends.remote import payload
from grpo_recipes.backends.remote.own_code import OwnCode
from grpo_recipes.backends.remote.requirements import job_requirements
from grpo_recipes.backends.sagemaker.images import DEFAULT_PYTHON, DEFAULT_TORCH
from tests.support import runs
from tests.support.guard.sitecustomize import outside_host

START = Path(payload.__file__).parent / "scripts/start.sh"


def test_own_modules_travel_with_what_they_import_and_the_files_that_they_name(tmp_path, monkeypatch):
    files = {
        "my_reward.py": "import json, yaml, absent\nfrom my_tools.text import clean\nopen('words.txt'), open('.env')",
        "my_tools/__init__.py": "",
        "my_tools/text.py": "",
        "my_tools/table.csv": "",
        **dict.fromkeys(["words.txt", "prices/all.csv", ".env", "unrelated.py"], ""),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    own = OwnCode()
    own.add_module("my_reward.score")
    options = own.add_options({"mode": "prices", "tables": ["prices/all.csv", __file__], "mark": "/"})
    moved = f"outside{__file__}"
    assert options == {"mode": "prices", "tables": ["prices/all.csv", moved], "mark": "/"}
    assert own.files.keys() == files.keys() - {".env", "unrelated.py"} | {moved}
    assert [line.partition("==")[0] for line in own.requirements] == ["PyYAML"]


def write_wheel(folder, name, version):
    """Stands in for a package of the image: pip and uv read only its metadata."""
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        about = f"{name}-{version}.dist-info"
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")


def resolved(folder, python, torch, *overrides):
    requirements = job_requirements(runs.compose(*overrides), ["boto3"])
    assert "torch" not in requirements
    write_wheel(folder, "torch", f"{torch}+image")
    (folder / "requirements.txt").write_text(requirements)
    (folder / "image.txt").write_text(f"torch=={torch}+image")
    target = [f"--python-version={python}", "--python-platform=x86_64-manylinux_2_34", f"--python={sys.executable}"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "requirements.txt", "-c", "image.txt", "-f", ".", *target]
    done = subprocess.run(command, cwd=folder, env=runs.environment_for_installs(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"torch=={torch}+image" in done.stdout
    return done.stdout


@pytest.mark.parametrize(("python", "torch"), [(DEFAULT_PYTHON, DEFAULT_TORCH), ("3.12", "2.13.0"), ("3.12", "2.11.0")])
def test_the_requirements_resolve_around_each_images_own_torch(tmp_path, python, torch):
    """SageMaker's default image, the stock Kubeflow runtime's, and the published recipe's."""
    installed = resolved(tmp_path, python, torch, "strategy=zero3", "reward=code", "trainer.optim=adamw_8bit")
    assert not re.search(r"^(nvidia-(?!ml-py)|triton|cuda-)", installed, re.MULTILINE)


@pytest.mark.parametrize(("torch", "vllm"), [("2.11.0", "0.26"), ("2.13.0", "0.28")])
def test_a_vllm_resolves_for_each_images_own_torch(tmp_path, torch, vllm):
    assert f"vllm=={vllm}" in resolved(tmp_path, "3.12", torch, "rollout=vllm")


def test_a_requirement_cannot_replace_the_images_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    write_wheel(tmp_path, "torch", "99.0")
    install = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", "-f", tmp_path, "torch>=99"]
    assert subprocess.run(install, capture_output=True).returncode == 0
    environment = os.environ | {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    done = subprocess.run(["bash", START, *install], env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "(constraint) torch==" in done.stdout


def test_the_guard_tells_loopback_from_everything_else():
    """The events are only raised here. No socket is opened."""
    assert outside_host("socket.connect", (None, ("127.0.0.1", 80))) is None
    assert outside_host("socket.getaddrinfo", ("service.example", 443)) == "service.example"
    event = "import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))"
    assert subprocess.run([sys.executable, "-c", event], capture_output=True).returncode == 97


def test_every_section_with_a_target_sends_its_module_and_its_marked_paths(tmp_path, monkeypatch):
    stage = "from grpo_recipes.core.paths import LocalPath, ModuleName\n"
    stage += "class Stage:\n    def __init__(self, notes: list[LocalPath] | None, task: ModuleName, **more): ..."
    files = {
        "my_stage.py": stage,
        "my_teacher.py": "import only_in_the_job",
        "my_backend.py": "",
        "notes/a.txt": "",
        "my_task.py": "",
    }
    for name, text in (files | {"word/b.txt": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    section = {
        "_target_": "my_stage.Stage",
        "notes": ["notes"],
        "word": "word",
        "task": "my_task",
        "teacher": {"_target_": "my_teacher.f"},
    }
    settings = {"method": {"stages": {"a": section}}, "backend": {"_target_": "my_backend.B"}, "output_dir": "./word"}
    own = OwnCode()
    assert own.add_settings(settings, staying=[settings["backend"]]) == settings
    assert own.files.keys() == files.keys() - {"my_backend.py"}
