"""The worker, once for each device, on a prepared run folder: `torchrun -m grpo_recipes.worker RUN_FOLDER`."""

import sys
from pathlib import Path

from grpo_recipes.run.run import Run
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.system import signals
from grpo_recipes.system.triton import hide_unusable_triton
from grpo_recipes.worker.ending import exit_afterwards


def main(folder: RunFolder) -> None:
    signals.exit_with_launcher()
    hide_unusable_triton()
    with exit_afterwards(folder.record_failure):
        # Importing torch takes seconds, during which the launcher may already die.
        from grpo_recipes.worker.process import process_group, work

        run = Run.from_folder(folder)
        with process_group(run, folder.read_state()):
            work(run)


if __name__ == "__main__":
    main(RunFolder(Path(sys.argv[1]).absolute()))
