"""How a worker is told to stop: politely by a signal, or at once by its launcher's death."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

_received: list[str] = []


class Interrupted(Exception):
    pass


class RewardsDown(Interrupted):
    """Most completions could not be scored. All ranks raise it together, and the run can be resumed."""

    def __init__(self, problems: Sequence[str], completions: int) -> None:
        is_tool = problems[0].startswith("tools.")
        super().__init__(
            f"{'an environment' if is_tool else 'a reward'} that keeps failing, for {len(problems)} of {completions} "
            f"completions. {problems[0]}. Resume when it works again{'' if is_tool else ', or raise reward.retries'}."
        )


def require_most_scored(problems: Sequence[str | None]) -> None:
    found = [problem for problem in problems if problem]
    if 2 * len(found) > len(problems):
        raise RewardsDown(found, len(problems))


@contextmanager
def handled_by(handler: Callable[[int, FrameType | None], object], *numbers: int) -> Iterator[None]:
    """Off the main thread, where Python allows no handlers, this does nothing."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def exit_with_launcher() -> None:
    """The local launcher holds the other end of standard input, which closes however that process ends."""
    if not os.environ.pop("GRPO_RECIPES_EXIT_WITH_STDIN", None):
        return
    lifeline = os.dup(0)

    def watch() -> None:
        while os.read(lifeline, 1):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def defer_signals() -> None:
    """From now on there is work to save, so a signal is only noted."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: _received.append(signal.Signals(number).name))


def interruption() -> str | None:
    """The signal that any rank has received. All ranks call this together."""
    from grpo_recipes.system import ranks

    # In a remote job a signal reaches only start.sh, which passes it on as a file.
    flag = os.environ.get("GRPO_RECIPES_STOP_FILE")
    mine = "SIGTERM" if flag and Path(flag).exists() else next(iter(_received), None)
    name = next(filter(None, ranks.gather(mine)), None)
    if name and flag:
        Path(f"{flag}.heeded").touch()  # Every node then exits as interrupted, and not as complete.
    return name


def raise_if_interrupted() -> None:
    name = interruption()
    if name:
        raise Interrupted(name)
