"""What a job makes of its image. An image here is a bare Python with pip and some packages' metadata."""

import json
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest
import yaml

from grpo_recipes.backends.remote.known_images import image_problems
from grpo_recipes.backends.remote.requirements import image_needs, job_requirements
from grpo_recipes.backends.remote.scripts import check_image
from grpo_recipes.backends.sagemaker.images import job_image
from grpo_recipes.store import events
from tests.support import runs
from tests.support.needs import program
from tests.support.sandbox import ROOT

SCRIPTS = Path(check_image.__file__).parent
IMAGES = yaml.safe_load(Path(__file__).with_name("image_packages.yaml").read_text())
EVERY_EXTRA = ("strategy=zero3", "reward=code", "trainer.optim=adamw_8bit", "tools=calculator")
ANY_RUN, WITH_VLLM = check_image.Needs((), []), check_image.Needs(("2.11", "2.13"), ["rollout=vllm"])


def write_wheel(folder, name, version, *modules):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        about = f"{name}-{version}.dist-info"
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
        for module in modules:
            wheel.writestr(f"{module}/__init__.py", "")


class Image:
    def __init__(self, folder, packages, needs=ANY_RUN):
        self.folder, self.code = folder, shutil.copytree(SCRIPTS, folder / "code")
        (self.code / "job.json").write_text(json.dumps({"token": "abc", "image_needs": needs}))
        venv.create(folder / "image", symlinks=True)
        (self.site,) = folder.glob("image/lib/*/site-packages")
        (self.site / "pip").symlink_to(Path(pip.__file__).parent)
        for name, version in (package.split("==") for package in packages.split()):
            self.write(f"{name.replace('-', '_')}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")

    def write(self, name, text=""):
        (self.site / name).parent.mkdir(parents=True, exist_ok=True)
        (self.site / name).write_text(text)

    def start(self, script, status=0, **variables):
        own = {"PATH": f"{self.folder}/image/bin:/usr/bin:/bin", "HOME": self.folder, "TMPDIR": self.folder}
        own |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self.folder, "PIP_CONFIG_FILE": "/dev/null"}
        command = ["bash", self.code / "start.sh", "bash", "-c", script]
        done = subprocess.run(command, env=own | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.mark.integration
@pytest.mark.parametrize("name", IMAGES)
def test_the_requirements_resolve_beside_what_a_job_keeps_of_each_image(tmp_path, name):
    image = IMAGES[name]
    torch = re.search(r"torch==(\S+)", image["packages"])[1]
    packages = image["packages"].replace(f"torch=={torch}", f"torch=={torch}{'+own' * ('own_build' in image)}")
    if "own_build" in image:
        write_wheel(tmp_path, "torch", f"{torch}+own")
    kept = Image(tmp_path, packages).start('cat "$PIP_CONSTRAINT"')
    (tmp_path / "image.txt").write_text(kept)
    assert {*re.findall(r"(?:torch|triton|nvidia-nccl\S*|nvidia-cublas\S*)==\S+", packages)} <= {*kept.split()}
    for overrides in (EVERY_EXTRA, ["experiment=openshift_toucan"]) if "vllm" in image else (EVERY_EXTRA,):
        run = runs.compose(*overrides)
        assert not list(image_problems(name, image_needs(run, [])))
        requirements = job_requirements(run, ["boto3"])
        assert "torch" not in requirements
        command = [sys.executable, "-m", "uv", "pip", "compile", "-", "-c", "image.txt", "-f", "."]
        command += ["--python-version=3.12", f"--python={sys.executable}"]
        command += ["--python-platform=x86_64-manylinux_2_34"]
        options = {"input": requirements, "cwd": tmp_path, "env": runs.environment_for_installs()}
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        assert re.search(r"^torch==\S+", kept, re.MULTILINE)[0] in done.stdout.split()
        if "vllm" in requirements:
            assert f"vllm=={image['vllm']}" in done.stdout
        elif "own_build" in image:
            assert not re.search(r"^(nvidia-(?!ml-py)|triton|cuda-)", done.stdout, re.MULTILINE)


def test_sagemakers_default_image_is_listed_and_has_the_torch_of_the_constraints():
    name = job_image(None, True, "eu-west-1", "").partition("/")[2]
    (pinned,) = re.findall(r"^torch==\S+", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert pinned in IMAGES[name]["packages"].split()


def test_a_requirement_cannot_replace_the_images_torch(tmp_path):
    write_wheel(tmp_path, "torch", "99.0")
    image, install = Image(tmp_path, "torch==2.13.0"), "python3 -m pip install --dry-run 'torch>=99'"
    assert "Would install torch-99.0" in image.start(f"env -u PIP_CONSTRAINT {install}")
    assert "(constraint) torch==2.13.0" in image.start(install, status=1)


@pytest.mark.parametrize(
    ("name", "needs", "problem"),
    [
        ("pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime", ANY_RUN, "has torch 2.7,"),
        ("mirror.example/pytorch/pytorch:2.10.0-cuda12.8-cudnn9-runtime", WITH_VLLM, "needs 2.11 or 2.13"),
        ("quay.io/modh/training:py312-cuda128-torch280", ANY_RUN, "has torch 2.8,"),
        ("quay.io/opendatahub/odh-training-rocm64-torch29-py312@sha256:80878d", ANY_RUN, "has torch 2.9,"),
        ("quay.io/opendatahub/odh-th06-cuda130-torch291-py312:odh-3.4-ea2", ANY_RUN, "has torch 2.9,"),
        ("quay.io/opendatahub/odh-th06-cuda130-torch210-py312:odh-3.5-ea1", WITH_VLLM, "rollout=transformers"),
        ("public.ecr.aws/deep-learning-containers/pytorch:2.12-cu130-amzn2023-sagemaker", WITH_VLLM, "has torch 2.12"),
        ("public.ecr.aws/deep-learning-containers/pytorch-training:2.9-gpu-py312", ANY_RUN, "has torch 2.9,"),
        ("registry.example/my-torch:2.1.0", WITH_VLLM, None),
    ],
)
def test_a_name_tells_an_image_that_cannot_work(name, needs, problem):
    assert [problem in text for text in image_problems(name, needs)] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("packages", "needs", "problem"),
    [
        ("", ANY_RUN, "has no torch"),
        ("torch==2.9.1", ANY_RUN, "has torch 2.9.1, and a job needs 2.10 or later"),
        ("torch==2.12.0a0+nv26", WITH_VLLM, "needs 2.11 or 2.13"),
        ("torch==2.13.0", WITH_VLLM, "has no C compiler"),
    ],
)
def test_an_unknown_image_that_cannot_work_fails_before_anything_is_installed(tmp_path, packages, needs, problem):
    (line,) = Image(tmp_path, packages, needs).start("echo installing", status=1, CC="absent").splitlines()
    kind, content = events.parse(line, "abc")
    assert kind == "failure"
    assert problem in content["reason"]
    assert "Set backend.image" in content["reason"]


def test_what_a_run_needs_of_its_image():
    vllm = runs.compose("rollout=vllm")
    assert image_needs(vllm, []) == WITH_VLLM
    assert image_needs(runs.compose(), []) == ANY_RUN
    assert not image_needs(vllm, ["vllm==0.19.0"]).torch_versions
    assert image_needs(runs.compose("trainer.use_liger_kernel=true"), []).triton_users


@pytest.mark.needs("gcc", "headers")
def test_a_compiler_that_works_is_accepted(tmp_path):
    assert Image(tmp_path, "torch==2.13.0", WITH_VLLM).start("echo installing", CC=program("gcc")) == "installing\n"


def test_a_new_vllm_meets_neither_the_images_old_kernels_nor_a_services_variable(tmp_path):
    image = Image(tmp_path, "torch==2.11.0")
    image.write("flashinfer_cubin/__init__.py")
    torchrun = "import os, importlib.util as u\nprint(u.find_spec('flashinfer_cubin'), os.getenv('VLLM_PORT'))"
    image.write("torch/distributed/run.py", torchrun)
    write_wheel(tmp_path, "flashinfer_python", "0.6.14", "flashinfer")
    (image.code / "requirements.txt").write_text("flashinfer-python")
    output = image.start(f"bash {image.code}/pod.sh", VLLM_PORT="tcp://service.example:8000")
    assert output.split()[-2:] == ["None", "None"]


@pytest.mark.parametrize(("variables", "is_ignored"), [({}, False), ({"PET_SIGNALS_TO_HANDLE": "SIGINT"}, True)])
def test_a_torchrun_that_must_not_handle_sigterm_does_not_die_of_it(tmp_path, variables, is_ignored):
    image = Image(tmp_path, "torch==2.10.0")
    image.write("torch/distributed/run.py", "import signal; print(signal.getsignal(signal.SIGTERM) == signal.SIG_IGN)")
    assert image.start(f"bash {image.code}/pod.sh", **variables) == f"{is_ignored}\n"
