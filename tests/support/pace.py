"""A pytest plugin that decides which tests are slow, in which order they run, and in how many processes."""

import gc
import os
import sys
import warnings

import pytest

from tests.support import forking

# They train, download, go through a public dataset, or start a server, a sandbox or a browser.
SLOW_FIXTURES = {"finished", "downloads", "shared_data", "api_server", "moto_url", "sandbox_kinds", "browser"}
SLOW_MARKERS = {"torchrun", "integration", "gpu"}
_modules_frozen = 0


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """None for one file, which a second process would only delay, for `-s`, which needs the terminal, or on a GPU."""
    one_file = len(files := {word.partition("::")[0] for word in config.args}) == 1 and files.pop().endswith(".py")
    return 0 if one_file or config.option.capture == "no" or os.environ.get("GRPO_RECIPES_TEST_GPU") else 2


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & {*item.fixturenames} or SLOW_MARKERS & {marker.name for marker in item.iter_markers()}:
            item.add_marker("slow")
    # With the quick tests last, both processes finish together.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_setup():
    """Every training collects garbage, which takes half a second unless the libraries' objects are set aside."""
    global _modules_frozen
    if len(sys.modules) > _modules_frozen + 200:
        gc.collect()
        gc.freeze()
        _modules_frozen = len(sys.modules)


@pytest.fixture(autouse=True)
def only_slow_tests_start_workers(request):
    forking.started.clear()
    yield
    if forking.started and not request.node.get_closest_marker("slow"):
        warnings.warn("this test starts a process with torch. Mark it @pytest.mark.slow.", stacklevel=1)
