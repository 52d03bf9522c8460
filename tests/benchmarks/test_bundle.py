"""scripts/bundle and the offline install, with real uv and pip on packages that the tests make."""

import random
import subprocess
import sys
import tarfile
import time
import zipfile

import pytest

from benchmarks.gpu import bundle
from benchmarks.gpu.install import InstallError, install

PROJECT = """
[project]
name = "sample"
version = "1"
dependencies = ["torch>=2.10", "numpy", "pinned", "loose>=2", "source", "wandb", "new; python_version >= '3.12'"]
optional-dependencies = {deepspeed = ["compiled"]}
"""
# A build backend that needs nothing installed. It hands over the wheel that lies beside it.
BACKEND = """
import glob, shutil
def build_wheel(wheel_directory, *_, **__):
    (name,) = glob.glob("*.whl")
    shutil.copy(name, wheel_directory)
    return name
"""


def write_wheel(folder, name, version, tag="py3-none-any", megabytes=0):
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = '{version}'\n")
        wheel.writestr(f"{name}.bin", random.Random(0).randbytes(megabytes * bundle.MIB))
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def write_source(index, tag):
    source = index.parent / tag / "source-1"
    source.mkdir(parents=True)
    write_wheel(source, "source", 1, tag)
    (source / "backend.py").write_text(BACKEND)
    (source / "pyproject.toml").write_text('[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]')
    with tarfile.open(index / "source-1.tar.gz", "w:gz") as archive:
        archive.add(source, "source-1")


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Bundles a sample project for a machine with the given `pip freeze`, and returns the wheels' names."""
    root, index = tmp_path / "root", tmp_path / "index"
    root.mkdir()
    index.mkdir()
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text("dist/\n")
    (root / "pyproject.toml").write_text(PROJECT)
    (root / "constraints.txt").write_text("# Pins\npinned==2\nnumpy==2\ntorch==2.13.0\n")
    (root / "uv.toml").write_text(f"no-index = true\nno-cache = true\nfind-links = ['{index}']\n")
    for version in (1, 2, 3):
        for name in ("pinned", "loose", "numpy"):
            write_wheel(index, name, version)
    write_wheel(index, "new", 1)
    for tag in ("cp311-cp311-manylinux_2_17_x86_64", "cp312-cp312-manylinux_2_17_x86_64", "cp312-cp312-win_amd64"):
        write_wheel(index, "compiled", 1, tag)
    write_source(index, "py3-none-any")
    monkeypatch.setattr(bundle, "ROOT", root)
    monkeypatch.setattr(bundle, "BUNDLE", root / "dist/bundle")
    monkeypatch.setattr(bundle, "_FOR_THE_TESTS", ["pinned"])
    monkeypatch.setenv("UV_CONFIG_FILE", str(root / "uv.toml"))
    for name, value in {"NO_INDEX": 1, "NO_CACHE_DIR": 1, "FIND_LINKS": index, "DISABLE_PIP_VERSION_CHECK": 1}.items():
        monkeypatch.setenv(f"PIP_{name}", str(value))

    def make(freeze, *arguments):
        (tmp_path / "freeze.txt").write_text(freeze)
        bundle.main(["--machine", str(tmp_path / "freeze.txt"), *arguments])
        return sorted(wheel.name.removesuffix(".whl.xz") for wheel in bundle.BUNDLE.iterdir())

    return make


@pytest.mark.slow
def test_the_bundle_has_what_the_machine_lacks_at_our_pins_and_builds_what_has_no_wheel(make):
    assert make("torch==2.11.0+cu130\nnumpy==1\npinned==3\nloose==1\n") == [
        "compiled-1-cp312-cp312-manylinux_2_17_x86_64",
        "loose-3-py3-none-any",
        "new-1-py3-none-any",
        "pinned-2-py3-none-any",
        "source-1-py3-none-any",
    ]


@pytest.mark.slow
def test_the_machines_own_versions_stay_where_they_fit_and_its_python_decides(make):
    wheels = make("torch\nnumpy\npinned==2\nloose==2\nsource==1\n", "--python", "3.11")
    assert wheels == ["compiled-1-cp311-cp311-manylinux_2_17_x86_64"]


@pytest.mark.slow
def test_a_bundle_that_is_too_large_with_the_repository_is_refused_and_the_last_one_stays(make, tmp_path):
    write_wheel(tmp_path / "index", "new", 1, megabytes=2)
    freeze = "torch\nnumpy\npinned==2\nloose\nsource\ncompiled\n"
    assert make(freeze, "--limit", "2.5") == ["new-1-py3-none-any"]
    (bundle.ROOT / "data").write_bytes(bytes(bundle.MIB))
    with pytest.raises(bundle.BundleError, match=r"make 3\.0 MiB, which is over the limit of 2\.5 MiB.* new 2\.0"):
        make(freeze, "--limit", "2.5")
    assert len(list(bundle.BUNDLE.iterdir())) == 1


@pytest.mark.parametrize(
    ("freeze", "message"),
    [
        ("numpy==2\n", "has no torch"),
        ("torch==2.9.1+cu128\n", r"has torch 2\.9\.1, and we need torch>=2\.10"),
        ("Package Version\n", "line 1: `Package Version` is not NAME==VERSION"),
    ],
)
def test_a_machine_that_cannot_serve_is_refused(make, freeze, message):
    with pytest.raises(bundle.BundleError, match=message):
        make(freeze)


def test_a_freeze_is_read_as_people_save_it(tmp_path):
    lines = ["# mine", "PyYAML==6.0", "torch==2.11.0+cu130", "", "-e git+file:///x#egg=y", "Py_Arrow @ file:///build"]
    (tmp_path / "freeze").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert bundle.read_versions(tmp_path / "freeze") == {"pyyaml": "6.0", "torch": "2.11.0", "py-arrow": None}


@pytest.mark.slow
def test_installed_wheels_come_before_the_machines_packages_in_a_folder_that_datasets_accepts(tmp_path):
    bundle.recompress(write_wheel(tmp_path, "tenacity", 99))
    python = install(tmp_path, tmp_path / "venv", time.monotonic() + 300)
    program = "import psutil, tenacity; print(tenacity.VERSION, tenacity.__file__.split('/')[-2])"
    assert subprocess.check_output([python, "-c", program], text=True).split() == ["99", "site-packages"]
    assert install(tmp_path, tmp_path / "venv", deadline=0) == python


@pytest.mark.slow
def test_a_bundle_for_another_python_says_how_to_make_the_right_one(tmp_path):
    bundle.recompress(write_wheel(tmp_path, "compiled", 1, "cp38-cp38-manylinux_2_17_x86_64"))
    with pytest.raises(InstallError, match=rf"This is Python 3\.{sys.version_info.minor} .* --python VERSION"):
        install(tmp_path, tmp_path / "venv", time.monotonic() + 300)


def test_a_wheel_that_was_copied_in_part_is_named(tmp_path):
    bundle.recompress(write_wheel(tmp_path, "cut", 1))
    (wheel,) = tmp_path.iterdir()
    wheel.write_bytes(wheel.read_bytes()[:100])
    with pytest.raises(InstallError, match=r"cut-1.* is damaged"):
        install(tmp_path, tmp_path / "venv", time.monotonic() + 300)
