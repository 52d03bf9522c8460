"""What this process may use of its machine, and what it hands to the Python processes that it starts."""

import os
import sys


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def import_path() -> str:
    """As PYTHONPATH, it lets a child import what this process can, from any working folder."""
    return os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
