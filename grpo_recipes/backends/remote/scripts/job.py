"""What torchrun starts in a remote job. The package lies beside this file."""

import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # pod.sh may have had torchrun ignore it.
    code = Path(__file__).absolute().parent
    sys.path.insert(0, str(code / "grpo_recipes.zip"))
    from grpo_recipes.worker.remote import main

    main(code.parent)
