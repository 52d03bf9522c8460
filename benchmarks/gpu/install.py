"""Installs the bundle with no network, and leaves the machine's own environment as it is."""

import lzma
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path


class InstallError(Exception):
    pass


def site_packages(folder: Path) -> Path:
    """`datasets` cannot pickle a library's functions unless their folder has this name."""
    return folder / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"


def install(bundle: Path, folder: Path, deadline: float) -> Path:
    """Returns a Python that has the bundle's packages, and behind them those of this one."""
    wheels = sorted(bundle.glob("*.whl.xz"))
    stamp, wanted = folder / "installed.txt", "\n".join([sys.executable, *(wheel.name for wheel in wheels)])
    if not (stamp.exists() and stamp.read_text(encoding="utf-8") == wanted):
        venv.create(folder, clear=True, symlinks=True)
        with tempfile.TemporaryDirectory() as scratch:
            unpacked = [Path(scratch, wheel.stem) for wheel in wheels]
            for wheel, target in zip(wheels, unpacked, strict=True):
                target.write_bytes(_decompressed(wheel))
            _pip_install(unpacked, site_packages(folder), deadline - time.monotonic())
        # A venv can inherit only the system's packages, and torch is usually in another venv.
        own = [entry for entry in sys.path if entry in (*site.getsitepackages(), site.getusersitepackages())]
        lines = "".join(f"import site; site.addsitedir({entry!r})\n" for entry in own)
        (site_packages(folder) / "machine.pth").write_text(lines, encoding="utf-8")
        stamp.write_text(wanted, encoding="utf-8")
    return folder / "bin" / "python"


def _decompressed(wheel: Path) -> bytes:
    try:
        return lzma.decompress(wheel.read_bytes())
    except lzma.LZMAError as error:
        raise InstallError(f"{wheel} is damaged. Copy the bundle again.") from error


def _pip_install(wheels: list[Path], target: Path, seconds: float) -> None:
    command = [sys.executable, "-m", "pip", "--isolated", "install", "--quiet", "--no-index", "--no-deps"]
    command += ["--no-compile", "--no-cache-dir", f"--target={target}", *map(str, wheels)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise InstallError("the time ran out while the bundle was installed. Raise --seconds.") from error
    if done.returncode:
        raise InstallError(
            f"the bundle cannot be installed: {done.stderr[-1000:].strip()}\nThis is Python "
            f"{sysconfig.get_python_version()} on {sysconfig.get_platform()}. If the bundle is for another, make "
            "it again with `scripts/bundle --python VERSION --arch ARCH`, or name a Python in the variable PYTHON."
        )
