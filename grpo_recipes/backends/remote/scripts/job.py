"""What torchrun starts in a remote job. The package lies beside this file."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if os.environ.get("GRPO_RECIPES_WITHOUT_TRITON"):
        # start.sh found no C compiler, and the libraries then use torch's own kernels.
        sys.modules["triton"] = None  # type: ignore[assignment]
    code = Path(__file__).absolute().parent
    sys.path.insert(0, str(code / "grpo_recipes.zip"))
    from grpo_recipes.worker.remote import main

    main(code.parent)
