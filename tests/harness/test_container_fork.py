"""A forked torchrun must behave as the container's own would."""

import signal

import pytest

from tests.support import runs
from tests.support.sandbox import ROOT, Container, hosts_file

WORKER = f"""
import os, socket, sys, time
facts = socket.gethostname(), os.getuid(), oct(os.umask(0)), os.path.exists("{ROOT}/tests"), os.environ["WORD"]
print(*facts, [name for name in ("trl", "grpo_recipes") if name in sys.modules], flush=True)
time.sleep(600) if sys.argv[1] == "waits" else sys.exit(int(sys.argv[1]))
"""
SCRIPT = """
umask 007; export WORD=given
torchrun="python3 -m torch.distributed.run --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
for status in 0 3; do $torchrun /mnt/work/worker.py $status; echo "ended with $?"; done
$torchrun /mnt/work/worker.py waits &
trap 'kill $!' TERM
wait; wait
"""


@pytest.mark.forked_jobs
def test_a_fork_sees_the_container_and_passes_statuses_and_signals_on(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    mounts = {"/mnt/work": tmp_path} | hosts_file(tmp_path, "pod")
    container = Container(["bash", "-c", SCRIPT], {"TMPDIR": "/mnt/work"}, mounts, "pod", user=54321)
    try:
        runs.wait_until(lambda: container.has_said("") and container.output.count("given") == 3)
        container.signal(signal.SIGTERM)
        container.wait()
    finally:
        container.kill()
    assert container.lines.count("pod 54321 0o7 False given ['trl']") == 3, container.output
    assert [line for line in container.lines if line.startswith("ended")] == ["ended with 0", "ended with 1"]
    assert "closing signal SIGTERM" in container.output
