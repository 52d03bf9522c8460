"""Gathers the wheels that a GPU machine with no network lacks, for `scripts/benchmark gpu`."""

import argparse
import io
import lzma
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks.gpu.paths import BUNDLE, ROOT

MIB = 2**20
# These are far too large to carry, so the machine's own are used whatever constraints.txt says.
_NEVER_CARRIED = ("torch", "triton", "numpy", "scipy", "pandas", "pyarrow")
# These only talk to servers, or run what they fetched from one.
_NEED_A_NETWORK = ("wandb", "openai", "hf-xet", "kernels")
_FOR_THE_TESTS = ("pytest", "pytest-timeout", "hypothesis")
_GLIBC_MINOR = 28
_PACKAGE = re.compile(r"([A-Za-z0-9][\w.-]*)(?:\s*==\s*([\w.!]+)(?:\+[\w.]+)?|\s+@\s+\S+)?")

# The version of each package, or None for any version that works.
Versions = dict[str, str | None]
# One entry of a pylock.toml.
Package = dict[str, Any]


class BundleError(Exception):
    pass


def read_versions(file: Path) -> Versions:
    """Reads what `pip freeze` prints. An editable install says nothing of its name, and is passed over."""
    if not file.is_file():
        raise BundleError(f"{file} is no file. Write it on the GPU machine, with `pip list --format=freeze`.")
    versions: Versions = {}
    for number, line in enumerate(file.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        text = line.partition("#")[0].strip()
        if not text or text.startswith("-e "):
            continue
        match = _PACKAGE.fullmatch(text)
        if not match:
            raise BundleError(f"{file}, line {number}: `{text}` is not NAME==VERSION. Use `pip list --format=freeze`.")
        versions[canonicalize_name(match[1])] = match[2]
    return versions


def resolve(machine: Versions, python: str, arch: str, scratch: Path) -> list[Package]:
    """The packages to carry. uv can resolve for another Python than its own, which pip cannot."""
    _require_torch(machine)
    pins = {name: pin for name, pin in read_versions(ROOT / "constraints.txt").items() if name not in _NEVER_CARRIED}
    kept = {name: version for name, version in machine.items() if name not in pins}
    fixed = {name: version for name, version in kept.items() if name in _NEVER_CARRIED and version}
    # torch has brought its own dependencies.
    unasked = ["torch", *_NEED_A_NETWORK, *(name for name, version in kept.items() if not version)]
    command = ["uv", "pip", "compile", "--quiet", "--no-header", str(ROOT / "pyproject.toml")]
    command += [_write(scratch / "tests.in", _FOR_THE_TESTS), "--extra=deepspeed"]
    command += ["--constraints", _write(scratch / "pins.txt", _pinned(pins | fixed))]
    command += ["--excludes", _write(scratch / "unasked.txt", unasked)]
    command += [f"--python-version={python}", f"--python-platform={arch}-manylinux_2_{_GLIBC_MINOR}"]
    # uv keeps the versions that it finds in its output file, as far as they fit.
    chosen = _write(scratch / "chosen.txt", _pinned(machine))
    _run([*command, "--output-file", chosen])
    # Only a lock file says which packages have wheels.
    lock = tomllib.loads(_run([*command, "--constraints", chosen, "--format=pylock.toml"]))
    return [package for package in lock["packages"] if machine.get(package["name"]) != package["version"]]


def gather(packages: list[Package], python: str, arch: str, folder: Path) -> None:
    pure, compiled, sources = list[str](), list[str](), list[str]()
    for package in packages:
        requirement = f"{package['name']}=={package['version']}"
        if "wheels" not in package:
            sources.append(requirement)
        # Where there is a choice, the wheel in plain Python is the smaller one.
        elif any((wheel.get("url") or wheel["path"]).endswith("-none-any.whl") for wheel in package["wheels"]):
            pure.append(requirement)
        else:
            compiled.append(requirement)
    # pip takes each platform literally, and not as "this glibc or an older one".
    linux = [f"manylinux_2_{minor}_{arch}" for minor in range(_GLIBC_MINOR, 4, -1)] + [f"manylinux2014_{arch}"]
    download = ["pip", "download", "--no-deps", "--only-binary=:all:", f"--python-version={python}", f"--dest={folder}"]
    for requirements, platforms in ((pure, ["any"]), (compiled, linux)):
        if requirements:
            _run([*download, *(f"--platform={platform}" for platform in platforms), *requirements])
    for requirement in sources:
        before = set(folder.iterdir())
        _run(["pip", "wheel", "--no-deps", f"--wheel-dir={folder}", requirement])
        (built,) = set(folder.iterdir()) - before
        if not built.name.endswith("-none-any.whl"):
            raise BundleError(f"{requirement} has no wheel for that machine, and one built here would not run there.")


def recompress(wheel: Path) -> None:
    """A wheel compresses each file alone. As a whole, under xz, that of transformers takes less than half the room."""
    plain = io.BytesIO()
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(plain, "w") as target:
        for member in source.infolist():
            target.writestr(member, source.read(member), zipfile.ZIP_STORED)
    wheel.with_suffix(".whl.xz").write_bytes(lzma.compress(plain.getvalue(), preset=3))
    wheel.unlink()


def repository_bytes() -> int:
    """The files that git tracks or would track, without the history."""
    listing = ["git", "-C", str(ROOT), "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    files = [ROOT / name for name in _output(listing).split("\0")]
    return sum(file.stat().st_size for file in files if file.is_file())


def check_size(folder: Path, repository: int, limit_mib: float) -> str:
    sizes = {wheel.name.partition("-")[0]: wheel.stat().st_size for wheel in folder.iterdir()}
    wheels = sum(sizes.values())
    text = f"{len(sizes)} wheels of {wheels / MIB:.1f} MiB and the repository's {repository / MIB:.1f} MiB"
    text += f" make {(wheels + repository) / MIB:.1f} MiB"
    if wheels + repository > limit_mib * MIB:
        largest = sorted(sizes, key=lambda name: -sizes[name])[:5]
        listed = ", ".join(f"{name} {sizes[name] / MIB:.1f}" for name in largest)
        raise BundleError(
            f"{text}, which is over the limit of {limit_mib:g} MiB. The largest wheels are {listed}. "
            "Say what else the machine has with --machine, or raise --limit."
        )
    return f"{text}, of {limit_mib:g} allowed."


def _require_torch(machine: Versions) -> None:
    if "torch" not in machine:
        raise BundleError("The machine has no torch, which is too large to carry. Install it there first.")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needed = next(each for each in map(Requirement, project["dependencies"]) if each.name == "torch")
    version = machine["torch"]
    # NVIDIA's images have versions such as 2.10.0a0.
    if version and Version(version).base_version not in needed.specifier:
        raise BundleError(f"The machine has torch {version}, and we need {needed}. Upgrade it there first.")


def _pinned(versions: Versions) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items() if version]


def _write(file: Path, lines: Iterable[str]) -> str:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(file)


def _run(command: list[str]) -> str:
    return _output([sys.executable, "-m", *command])


def _output(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BundleError(f"`{' '.join(command[:5])}` failed:\n{done.stderr[-2000:].strip()}")
    return done.stdout


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("scripts/bundle", description=__doc__)
    usual = Path(__file__).with_name("machine.txt")
    parser.add_argument("--machine", type=Path, default=usual, metavar="FILE", help="that machine's `pip freeze`")
    parser.add_argument("--python", default="3.12", help="its version of Python (default: 3.12)")
    parser.add_argument("--arch", choices=("x86_64", "aarch64"), default="x86_64", help="its processor")
    parser.add_argument("--limit", type=float, default=60, metavar="MIB", help="with the repository (default: 60)")
    options = parser.parse_args(arguments)
    repository = repository_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        wheels.mkdir()
        packages = resolve(read_versions(options.machine), options.python, options.arch, Path(scratch))
        gather(packages, options.python, options.arch, wheels)
        with ThreadPoolExecutor() as threads:
            list(threads.map(recompress, list(wheels.iterdir())))
        size = check_size(wheels, repository, options.limit)
        shutil.rmtree(BUNDLE, ignore_errors=True)
        BUNDLE.parent.mkdir(exist_ok=True)
        shutil.move(wheels, BUNDLE)
    print(size)
    print(f"Copy the repository with {BUNDLE.relative_to(ROOT)} in it, and run `scripts/benchmark gpu` there.")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except BundleError as error:
        sys.exit(f"error: {error}")
