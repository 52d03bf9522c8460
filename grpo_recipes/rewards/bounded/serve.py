"""A helper process: answers calls to one module, a line of JSON each, until its parent goes."""

import importlib
import json
import resource
import signal
import sys
from contextlib import suppress

import psutil

_MEMORY_BYTES = 1 << 30
# By the name that `pool.call` is given. Only a helper imports them, since their libraries are slow to load.
_MODULES = {
    "sql": "grpo_recipes.rewards.sql.queries",
    "schemas": "grpo_recipes.rewards.schema.validation",
    "maths": "grpo_recipes.rewards.final_answer.formulas",
}


def serve(name: str) -> None:
    replies = sys.stdout
    sys.stdout = sys.stderr
    module = importlib.import_module(_MODULES[name])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MEMORY_BYTES,) * 2)
    for line in sys.stdin:
        function, arguments, seconds = json.loads(line)
        # The signal ends the process even inside C code. It counts CPU time, so a busy machine changes no score.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            reply = [getattr(module, function)(*arguments)]
        except (MemoryError, RecursionError):
            reply = []
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
