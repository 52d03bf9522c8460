"""A real llama-server on loopback."""

import json
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from tests.support import needs, runs


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request) as answer:
            return json.load(answer)
    except urllib.error.HTTPError as error:
        raise AssertionError(error.read().decode()) from None


@contextmanager
def serving(folder, *arguments):
    """Yields the server's address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        needs.program("llama-server"),
        *map(str, arguments),
        "--offline",
        "--threads",
        "1",
        "--port",
        str(port),
    ]
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"

    def is_ready():
        assert server.poll() is None, log.read_text(errors="replace")[-3000:]
        with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
            return True

    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server:
        try:
            runs.wait_until(is_ready)
            yield url
        finally:
            server.kill()
