"""Ends a worker's process promptly, and turns its exception into one sentence."""

import atexit
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.system.disk import full_disk_reason
from grpo_recipes.system.secrets import redact


@contextmanager
def exit_afterwards(record_failure: Callable[[str], None]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        try:
            with suppress(OSError):  # The log may be on a full disk.
                print(redact(traceback.format_exc()), file=sys.stderr, flush=True)
            record_failure(redact(_reason(error)))
        finally:
            # An orderly shutdown would wait for ranks that are waiting for this one.
            os._exit(1)
    # While the interpreter shuts down, a thread of the process group can abort it, and a finished job would fail.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


def _reason(error: Exception) -> str:
    if isinstance(error, InputError | ServiceError):
        return str(error)
    reason = full_disk_reason(error)
    if reason:
        return reason
    reason = f"{type(error).__name__}: {first_line(error)}"
    if "out of memory" in reason.lower():
        reason += " Lower batch.max_tokens, batch.per_device or eval.batch_size, or use strategy=zero3_lora."
    return reason
