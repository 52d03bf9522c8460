import json
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import Example, InputError
from grpo_recipes.tools.session import ToolSession
from grpo_recipes.tools.toolbox import Toolbox
from tests.support import runs
from tests.support.proxy import QuietHandler, serve

NO_HURRY = "tools.use.counter.timeout_seconds=120"


class Recorded(ToolSession):
    def call(self, name, arguments):
        return super().call(name, arguments), self.calls[-1]


def session(*overrides, row="0"):
    run = runs.compose(*overrides)
    return Recorded(Toolbox(run.tools), Example(row, []), run.tools.max_output_chars)


@pytest.fixture(scope="module")
def calculate():
    tools = session("tools=calculator")
    return lambda expression: tools.call("calculator", {"expression": expression})


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("1,200 * (3 + 4)", "8400"),
        ("2^10 - 10 / 4", "1021.5"),
        ("0.1 + 0.2", "0.3"),
        ("max(1,200) + sqrt(16)", "204"),
        (7, "7"),
        ("1 / 0", "Error: division by zero"),
        ("9 ** 9 ** 9", "Error: the result is too large"),
        ("2 ** 4000 * 2 ** 4000", "Error: the result is too large"),
        ("'a' * 10 ** 12", "Error: only real numbers"),
        ("__import__('os').getcwd()", "Error: only numbers"),
        ("(" * 240 + "1" + ")" * 240, "Error: that is not"),
    ],
)
def test_the_calculator(calculate, expression, result):
    text, use = calculate(expression)
    assert text.startswith(result)
    assert use.failed == result.startswith("Error")


@given(
    st.lists(st.sampled_from(["9", "999", "**", "*", "-", "(", ")", "round(", ",", ".5", "e"]), max_size=14).map(
        "".join
    )
)
def test_no_expression_keeps_the_calculator_busy(calculate, expression):
    assert "timed out" not in calculate(expression)[0]


def test_the_code_interpreter_is_confined_and_keeps_nothing(sandbox_kinds):
    tools = session("tools=code_interpreter", "sandbox.seconds=1", "tools.max_output_chars=60")

    def run(code):
        return tools.call("code_interpreter", {"code": code})[0]

    assert run("x = 6; open('kept', 'w'); print(x * 7)") == "42"
    assert "NameError" in run("print(x)")
    assert "FileNotFound" in run("open('kept')") + run(f"open({__file__!r})")
    assert "time limit" in run("while True: pass")
    assert run("print('x' * 1000)") == "x" * 50 + " [cut off]"


def test_search_ranks_the_persons_documents(tmp_path):
    (tmp_path / "bees.md").write_text(
        "# Bees\n\n" + "Bees fly. " * 200 + "\n\nA queen lays 2,000 eggs a day.", "utf-16"
    )
    (tmp_path / ".private.txt").write_text("queen queen eggs")
    runs.write_jsonl(tmp_path / "more.jsonl", [{"title": "Chess", "text": "The queen moves any distance."}])
    tools = session("tools=web_search", f"tools.use.web_search.documents={tmp_path}")

    def search(query):
        return tools.call("web_search", {"query": query})[0].splitlines()

    best, second = search("Which queens are laying an egg?")
    assert best.startswith("[bees]")
    assert best.endswith("eggs a day.")
    assert len(best) < 650
    assert second == "[Chess] The queen moves any distance."
    assert search('title: "distance* NEAR( OR') == [second]
    assert search("walrus") == search("?") == ["Nothing was found."]


def test_search_asks_a_searxng():
    class Searxng(QuietHandler):
        def do_GET(self):
            asked = parse_qs(urlsplit(self.path).query)
            results = [{"title": f"Hit {n}", "content": asked["q"][0]} for n in range(9)]
            status = 200 if asked["format"] == ["json"] and asked["q"] != ["down"] else 503
            self.answer(status, json.dumps({"results": results}).encode(), {})

    url = f"http://127.0.0.1:{serve(Searxng).server_port}"
    tools = session("tools=web_search", f"tools.use.web_search.url={url}", "tools.use.web_search.results=2")
    text, use = tools.call("web_search", {"query": "a&format=csv #é"})
    assert text == "[Hit 0] a&format=csv #é\n[Hit 1] a&format=csv #é"
    assert use.price == 0.01
    assert "Error: HTTP Error 503" in tools.call("web_search", {"query": "down"})[0]


def test_an_environment_belongs_to_one_episode():
    run = runs.compose("tools=counter", NO_HURRY)
    tools = Toolbox(run.tools)
    first, second = (Recorded(tools, Example(row, []), 100) for row in ("10", "20"))
    assert [episode.call("add", {"amount": 1})[0] for episode in (first, first, second)] == ["11", "12", "21"]
    assert tools.providers[0].schemas["add"] == {
        "name": "add",
        "description": "Add to the total.",
        "parameters": {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]},
    }
    closed = tools.providers[0].kind.closed
    first.close()
    assert tools.providers[0].kind.closed == closed + 1


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("close", {}, "no such tool. The tools are: add, leave, wait, look"),
        ("add", {"amount": "many"}, "amount: Input should be a valid integer"),
        ("look", {"pause": 99}, "look takes: no arguments"),
        ("wait", {}, "timed out after 0.5 s"),
        ("leave", {}, "SystemExit"),
    ],
)
def test_whatever_goes_wrong_becomes_a_message(name, arguments, message):
    tools = session("tools=[counter,look]", NO_HURRY)
    tools.start()
    if name == "wait":
        # Only the call that never ends gets a short limit, so that a busy machine fails no other.
        (counter,) = tools._opened.values()
        counter._caller._seconds = 0.5
    text, use = tools.call(name, arguments)
    assert text.startswith("Error: ")
    assert message in text
    assert use.failed


@pytest.mark.parametrize(("target", "message"), [("undocumented", "needs a docstring"), ("untyped", "type annotation")])
def test_a_function_that_cannot_be_described_is_refused(target, message):
    with pytest.raises(InputError, match=message):
        runs.compose(f"tools.use.own._target_=toy_tools.{target}")
