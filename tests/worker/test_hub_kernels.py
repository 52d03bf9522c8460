"""On a CPU with avx512_bf16, importing bitsandbytes asks the Hub for a compiled kernel. Any CPU passes for one here."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

AS_IF_AVX512_BF16 = """
import sys

def pretend(event, arguments):
    # The backend's code is about to run, and to read this function.
    if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("bitsandbytes/backends/cpu/ops.py"):
        sys.modules["bitsandbytes.functional"].has_avx512bf16 = lambda: True

sys.addaudithook(pretend)
"""


def run_python(code):
    return subprocess.run([sys.executable, "-c", AS_IF_AVX512_BF16 + code], capture_output=True, text=True)


def test_bitsandbytes_alone_reaches_for_the_hub():
    done = run_python("import bitsandbytes")
    assert done.returncode == 97
    assert "reached for huggingface.co" in done.stderr


def test_no_process_of_a_run_fetches_the_kernel():
    """The launcher, the workers and a remote job all import the package first."""
    done = run_python(
        "import grpo_recipes, bitsandbytes\n"
        "assert bitsandbytes.backends.cpu.ops.gemm_4bit_forward_kernel is None\n"
        "from kernels import get_kernel\n"
    )
    assert (done.returncode, done.stderr) == (0, "")
