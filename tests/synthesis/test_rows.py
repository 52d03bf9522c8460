"""What an honest teacher's rows hold, and that training takes them."""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from grpo_recipes import compose
from grpo_recipes.store.folder import RunFolder
from tests.support import chat_server, episodes, models, runs
from tests.support.teacher import calls_of, read_rows, teacher

SERVER = (
    "tools=mcp",
    "tools.use.mcp.command=[python,-m,grpo_recipes.tools.orders_server]",
    "tools.use.mcp.reset_tool=reset",
    "tools.use.mcp.state_tool=state",
    "tools.use.mcp.shared_session=true",
)
ORDERS = (*SERVER, "tools.use.mcp.allow=[find,cancel,set_city,set_quantity]")


def reading(out, *tools):
    return compose("dataset=file", f"dataset.path={out}", *tools, config_dir=models.CONFIG_DIR)


@pytest.mark.slow
def test_rows_for_the_orders_server_cover_its_tools_and_are_judged_as_they_were_written(synthesize, states, out):
    printed, server = synthesize(teacher(), *ORDERS, states, "rows=80", "teacher.concurrency=4")
    rows = read_rows(out)
    assert len(rows) == 80 and {row["synthesized_by"] for row in rows} == {"big"}
    goals = Counter(calls_of(row)[-1][0] for row in rows if calls_of(row) and "ask" not in row["id"])
    assert goals.keys() == {"find", "cancel", "set_city", "set_quantity"}
    assert all(13 <= count <= 19 for count in goals.values())
    assert {len(calls_of(row)) for row in rows} == {0, 1, 2, 3}
    replies = {row["messages"][-1]["content"] for row in rows if not calls_of(row)}
    assert {"I have no tool for that.", "Which order do you mean?"} <= replies

    row = next(row for row in rows if row["id"].startswith("cancel-2"))
    (_, looked_up), (_, cancelled) = calls_of(row)
    number = str(cancelled["order"])
    assert row["orders"][number]["customer"] == looked_up["customer"]
    assert number not in row["messages"][0]["content"]
    assert row["state_changes"] == {f"/{number}/cancelled": True}

    # Every prompt begins with the tools, and the solver is shown nothing but the request.
    assert len({request["messages"][0]["content"].partition("\n\n")[0] for request in server.requests}) == 1
    assert [row["messages"][0]] in [request["messages"][1:] for request in server.requests]
    assert "Wrote 80 model-written rows" in printed

    run = reading(out, *ORDERS)
    examples = run.load_examples().examples
    assert len(examples) == 80
    scorer = run.build_scorer()
    by_id = {row["id"]: row for row in rows}
    gold = [[*(episodes.call(n, **a) for n, a in calls_of(by_id[each.id])), "Done."] for each in examples]
    careless = [
        [episodes.call("set_quantity", order=int(min(each.columns["orders"])), quantity=1000), "Done."]
        for each in examples
    ]

    def verdicts(scripts):
        return [score.verdict.correct for score in scorer.score_all(scorer.replayer.play(scripts, examples), examples)]

    assert all(verdicts(gold))
    assert not any(verdicts(careless))
    assert not any(verdicts([[""]] * 80))
    assert verdicts([["Done."]] * 80) == [not calls_of(by_id[each.id]) for each in examples]


@pytest.mark.slow
def test_tools_that_write_must_be_named_before_the_teacher_is_asked(synthesize, states):
    printed, server = synthesize(teacher(), *SERVER, states, status=2)
    assert "does not mark cancel, set_city, set_quantity as read-only" in printed and not server.requests


@pytest.mark.slow
def test_without_a_state_the_values_come_from_read_only_calls(synthesize, tmp_path, out):
    script = tmp_path / "server.py"
    script.write_text(
        "from mcp.server import MCPServer\n"
        "from mcp.types import ToolAnnotations\n"
        "server = MCPServer('shop', log_level='WARNING')\n"
        "@server.tool()\n"
        "def cancel(order: int) -> str:\n"
        "    return 'ok'\n"
        "@server.tool(annotations=ToolAnnotations(read_only_hint=True))\n"
        "def list_orders() -> str:\n"
        '    return \'{"731": {"customer": "Ana"}}\'\n'
        "server.run()\n"
    )
    tools = ["tools=mcp", f"tools.use.mcp.command=[python,{script}]", "tools.use.mcp.shared_session=true"]
    synthesize(teacher(), *tools, "tools.use.mcp.allow=[list_orders,cancel]", "rows=1", "variants=1")
    assert calls_of(read_rows(out)[0]) == [("cancel", {"order": 731})]


def test_a_reset_that_lacks_its_arguments_asks_for_states(synthesize, python):
    printed, server = synthesize(teacher(), python, status=2)
    assert "reset failed" in printed and "states=FILE" in printed and not server.requests


@pytest.mark.slow
def test_the_printed_command_trains_and_its_verdict_names_the_teacher(synthesize, python, states, out, cli, tiny_model):
    printed, _ = synthesize(teacher(), python, states, "rows=60")
    command = re.search(r"grpo-recipes (.*)", printed)[1].split()
    folder = RunFolder(out.with_name("run"))
    small = ["batch.prompts_per_step=2", "trainer.num_generations=2", "trainer.max_steps=1", "sft.max_steps=1"]
    small += [f"model.id={tiny_model}", f"output_dir={folder.path}", "eval.size=9"]
    assert "error" not in cli("check", *command, *small)
    runs.train(*(word for word in command if not word.startswith("--")), *small)
    sides = [{row.example.synthesized_task for row in folder.read_split(name)} for name in ("train", "test")]
    assert all(sides) and sides[0].isdisjoint(sides[1])
    assert json.loads(folder.evaluation.read_text())["synthesized"] == {"big": 9}
    status = " ".join(cli("status", folder.path).split())
    assert "measures agreement with the teacher" in status and "real requests" in status


def test_a_file_of_tools_gives_rows_of_next_calls_with_made_up_results(synthesize, listed, out):
    synthesize(teacher(), listed, "rows=40")
    rows = read_rows(out)
    collection = reading(out, listed).load_examples()
    assert not [row for row in collection.dropped if row.detail]
    examples = collection.examples
    assert len(examples) == sum(len(calls_of(row)) or 1 for row in rows)
    dependent = next(
        each for each in examples if each.messages[-1]["role"] == "tool" and each.answer[0]["name"] != "find"
    )
    assert f"order {dependent.answer[0]['arguments']['order']}:" in dependent.messages[2]["content"]
    replies = {each.demonstration[0]["content"] for each in examples if each.answer == []}
    assert "I have no tool for that." in replies and any(reply.endswith("?") for reply in replies)
    assert {each.synthesized_task for each in examples} == {row["synthesized_task"] for row in rows}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("real.txt", "où est ma commande?\r\n\r\nAnnulez, svp\r\n".encode("utf-8-sig")),
        ("real.csv", "Request;Channel\noù est ma commande?;mail\nAnnulez, svp;chat\n".encode("utf-16")),
    ],
)
def test_real_requests_show_the_style(synthesize, listed, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    _, server = synthesize(teacher(), listed, "rows=1", "variants=1", f"examples={tmp_path / name}")
    prompt = server.requests[1]["messages"][-1]["content"]
    assert '"où est ma commande?"' in prompt and '"Annulez, svp"' in prompt


def test_tools_without_rows_point_to_the_verb(cli, python):
    assert "`synthesize`" in cli("data", python, "dataset=file", status=2)
    assert "`synthesize`" in cli("data", python, status=2)


@pytest.mark.slow
def test_it_runs_without_torch(listed, out):
    with chat_server.serving(teacher()) as server:
        arguments = ["synthesize", listed, f"teacher.endpoint={server.url}", "rows=2", f"out={out}"]
        command = [sys.executable, "-X", "importtime", "-m", "grpo_recipes", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()} & {"torch", "transformers"}
    # The server has one model, so none had to be named.
    assert [row["synthesized_by"] for row in read_rows(out)] == ["small", "small"]
