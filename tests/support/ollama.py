"""A real Ollama. It runs in a network of its own, so that it cannot reach its makers' services."""

import json
import os
import subprocess
import sys

from tests.support import needs, runs, sandbox
from tests.support.llama_server import post


def chat(folder, create, requests):
    """Runs the command `create` in the folder, and returns the answer to each request."""
    needs.use("ollama")
    apart = ["--dev-bind", "/", "/", "--unshare-net", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    done = subprocess.run(
        [needs.program("bwrap"), *apart, sys.executable, "-m", __name__],
        input=json.dumps([str(folder), create, requests]),
        cwd=sandbox.ROOT,
        env=os.environ | {"HOME": str(folder), "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": "127.0.0.1:11434"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _inside(folder, create, requests):
    with subprocess.Popen(["ollama", "serve"], stdout=sys.stderr) as server:
        try:
            runs.wait_until(lambda: subprocess.call(["ollama", "list"], stdout=sys.stderr) == 0)
            subprocess.run(create, cwd=folder, stdout=sys.stderr, check=True)
            return [post("http://127.0.0.1:11434/api/chat", request) for request in requests]
        finally:
            server.kill()


if __name__ == "__main__":
    print(json.dumps(_inside(*json.load(sys.stdin))))
