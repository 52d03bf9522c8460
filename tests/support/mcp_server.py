"""Starts conf/toy_server.py on loopback, and starts it again when it dies or hangs, as a service manager would."""

import socket
import subprocess
import sys
import threading
from contextlib import contextmanager

from tests.support import runs
from tests.support.models import CONFIG_DIR

SCRIPT = CONFIG_DIR / "toy_server.py"
# A server that hangs is left so for longer than this.
SECONDS_PER_CALL = 3


def over_stdio(folder, script=SCRIPT):
    return ["tools=mcp", f"tools.use.mcp.command=[python,{script},{folder}]"]


@contextmanager
def over_http(folder, script=SCRIPT):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    stopping = threading.Event()

    def keep_running():
        while not stopping.is_set():
            with subprocess.Popen([sys.executable, script, folder, str(port)]) as process:
                while process.poll() is None and not stopping.wait(0.02):
                    if (folder / "frozen").exists():
                        (folder / "frozen").unlink()
                        stopping.wait(SECONDS_PER_CALL + 1)
                        break
                process.kill()

    def is_listening():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    (manager := threading.Thread(target=keep_running)).start()
    try:
        runs.wait_until(is_listening)
        yield ["tools=mcp", f"tools.use.mcp.url=http://127.0.0.1:{port}/mcp"]
    finally:
        stopping.set()
        manager.join()
