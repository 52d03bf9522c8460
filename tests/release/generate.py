"""Has a release write the fixtures of these tests: python tests/release/generate.py CHECKOUT

The release runs in bubblewrap, without a network, under neutral paths and a neutral host name. Only the logs are edited
afterwards, where they name the folder of an installed program.
"""

import argparse
import shutil
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVIRONMENT = {
    "HOME": "/tmp",
    "PYTHONPATH": "/srv/release",
    "HF_HUB_CACHE": "/srv/work/hub",
    "HF_HUB_OFFLINE": "1",
    "USER": "user",
}


def record(checkout, work):
    arguments = ["--dev-bind", "/", "/", "--tmpfs", "/srv", "--tmpfs", "/tmp", "--bind", work, "/srv/work"]
    arguments += ["--ro-bind", checkout, "/srv/release", "--ro-bind", HERE, "/srv/generator", "--chdir", "/srv/work"]
    arguments += ["--unshare-net", "--unshare-uts", "--hostname", "localhost", "--die-with-parent"]
    arguments += [word for pair in ENVIRONMENT.items() for word in ("--setenv", *pair)]
    subprocess.run(["bwrap", *arguments, "/srv/release/.venv/bin/python", "/srv/generator/record.py"], check=True)


def hide_paths_in_logs(work, checkout):
    neutral = {checkout: b"/srv/release", Path(shutil.which("bwrap")).parent: b"/usr/bin"}
    for log in work.rglob("run.log"):
        for path, replacement in neutral.items():
            log.write_bytes(log.read_bytes().replace(bytes(path), replacement))


def refuse_traces_of_this_machine(work, checkout):
    traces = [f"{path}/" for path in (checkout, HERE.parents[1], Path.home(), work)]
    traces += [f"{before}{socket.gethostname()}{after}" for before, after in ("  ", '""', " \n", " :")]
    for file in filter(Path.is_file, work.rglob("*")):
        if found := [trace for trace in traces if trace.encode() in file.read_bytes()]:
            raise SystemExit(f"{file.relative_to(work)} holds {found[0]!r}.")


def without_owner(member):
    return None if "__pycache__" in member.name else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack(work, checkout, path):
    hide_paths_in_logs(work, checkout)
    refuse_traces_of_this_machine(work, checkout)
    with tarfile.open(path, "w:xz") as archive:
        for entry in sorted(work.iterdir()):
            archive.add(entry, entry.name, filter=without_owner)
    print(f"Wrote {path}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release, in which scripts/setup has run")
    checkout = parser.parse_args().checkout.resolve()
    commit = subprocess.check_output(["git", "-C", checkout, "rev-parse", "--short=7", "HEAD"], text=True).strip()
    work = Path(tempfile.mkdtemp(prefix=f"release-{commit}-"))
    print(f"Working in {work}", flush=True)
    record(checkout, work)
    pack(work, checkout, HERE / f"{commit}.tar.xz")
    shutil.rmtree(work)


if __name__ == "__main__":
    main()
