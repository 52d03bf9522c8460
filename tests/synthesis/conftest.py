import json
import sys

import pytest

from tests.support import chat_server
from tests.support.teacher import shops, write_lines


def _tool(name, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"name": name, "description": f"The shop's {name}.", "parameters": parameters}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "rows.jsonl"


@pytest.fixture
def states(tmp_path):
    return f"states={write_lines(tmp_path / 'states.jsonl', shops(30))}"


@pytest.fixture
def listed(tmp_path):
    """A file of tools."""
    path = tmp_path / "tools.json"
    path.write_text(json.dumps([_tool("find", customer="string"), _tool("set_city", order="integer", city="string")]))
    return f"dataset.tools={path}"


@pytest.fixture
def python():
    """A Python environment, whose calls `sys.modules["toy_orders"].Orders.calls` lists."""
    if "toy_orders" in sys.modules:
        sys.modules["toy_orders"].Orders.calls.clear()
    return "tools.use.shop._target_=toy_orders.Orders"


@pytest.fixture
def synthesize(cli, out):
    """Runs the verb against a server that gives these answers. Returns what was printed, and the server."""

    def run(answer, *settings, status=0):
        with chat_server.serving(answer) as server:
            teacher = [f"teacher.endpoint={server.url}", "teacher.model=big", "teacher.concurrency=1"]
            return cli("synthesize", f"out={out}", *teacher, *settings, status=status), server

    return run
