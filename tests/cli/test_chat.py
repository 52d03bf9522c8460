"""The verb `chat`. Most tests script the model's replies, and use a real chat template and real tools."""

import io
import os
import pty
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from grpo_recipes import Example
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine import conversation
from grpo_recipes.engine.episodes import EpisodeRunner, Turn
from grpo_recipes.store.files import write_text
from grpo_recipes.store.folder import RunFolder
from tests.support import logs, runs
from tests.support.episodes import call
from tests.support.families import tokenizer_of
from tests.support.models import CONFIG_DIR

pytestmark = pytest.mark.slow
ESCAPES = "\x1b]0;title\x07\x9b2J\r"
SYSTEM = {"role": "system", "content": "You run a shop."}
SHOP = [
    *("tools=mcp", "tools.use.mcp.command=[python,-m,grpo_recipes.tools.orders_server]"),
    *("tools.use.mcp.allow=[find,set_city]", "tools.use.mcp.reset_tool=reset"),
]
ORDER = {"customer": "Ada", "item": "lamp", "quantity": 1, "city": "Rome", "cancelled": False}


@pytest.fixture
def chat(finished, tmp_path, monkeypatch, cli):
    """Stores a run with one row, types the lines, and has the model give the replies."""
    tokenizer = tokenizer_of("qwen3")
    stops = [tokenizer.eos_token_id]

    def talk(settings, row, lines, replies, *overrides, context=None, status=0):
        folder = RunFolder(shutil.copytree(finished().path, tmp_path / "run", dirs_exist_ok=True))
        run = runs.compose("dataset=builtin", "prompt.tool_style=native", *settings)
        write_text(folder.config, yaml.safe_dump(run.to_settings()))
        folder.write_split("test", [RenderedExample(row, "")])
        renderer = PromptRenderer(tokenizer, run, tools_text(run, []))
        seen = SimpleNamespace(prompts=[], run=run, renderer=renderer, tokenizer=tokenizer, stops=stops)
        script = iter(replies)

        def reply(prompt, room):
            seen.prompts.append(prompt)
            return [*encode_prompts(tokenizer, [next(script)])[0], *stops][:room]

        speaker = conversation.Speaker(reply, tokenizer, renderer, stops, context)
        monkeypatch.setattr(conversation, "load_speaker", lambda *_: speaker)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines), newline=""))
        seen.output = cli("chat", folder.path, *overrides, status=status)
        seen.texts = [tokenizer.decode(prompt) for prompt in seen.prompts]
        return seen

    return talk


def shop_row(**changes):
    return Example("7", [SYSTEM, logs.user("Hello.")], **changes)


def test_without_live_tools_each_prompt_is_the_one_that_the_same_log_trains_on(chat, tmp_path):
    turns = [SYSTEM, logs.user("Cancel 418."), logs.calls(418, 419), logs.result("ok", "c418")]
    turns += [logs.result("gone", "c419"), logs.says("Done."), logs.user("Thanks."), logs.says("Bye.")]
    log = runs.write_jsonl(tmp_path / "log.jsonl", [logs.chat(*turns)])
    rows = runs.compose("dataset=file", f"dataset.path={log}").load_examples().examples
    both = f"{call('cancel_order', order=418)}\n{call('cancel_order', order=419)}"
    typed = "\ufeffCancel 418.\r\nok\r\ngone\r\n\r\nThanks.".encode()
    seen = chat([], rows[-1], typed, [both, "<think>Hm.</think>Done.", "Bye."])
    assert seen.texts == [seen.renderer.render(row) for row in rows]
    assert 'result of cancel_order {"order": 419}> gone\n' in seen.output
    assert "you> Thanks.\nmodel> Bye.\n" in seen.output


def test_with_live_tools_the_tokens_are_those_of_an_episode_in_training(chat):
    replies = [call("calculator", expression="6*7"), "42.", call("calculator", expression="1+1"), "2."]
    seen = chat(["tools=calculator", "trainer.max_completion_length=999"], shop_row(), b"Hello.\nAgain.\n", replies)
    runner = EpisodeRunner(seen.run, seen.tokenizer, seen.stops)
    example = runner.toolbox.equip(shop_row(user_turns=[{"content": "Again."}]))
    row = RenderedExample(example, seen.renderer.render(example))
    contexts, script = [], iter(replies)

    def generate(given, room):
        contexts.append(given[0])
        return Turn([[*encode_prompts(seen.tokenizer, [next(script)])[0], *seen.stops]], None, None, 0, None)

    runner.roll_out([row], encode_prompts(seen.tokenizer, [row.prompt]), generate)
    assert seen.prompts == contexts
    assert "tool> 42\n" in seen.output


def test_one_session_serves_a_conversation_and_runs_only_the_allowed_tools(chat):
    tools = [{"name": name, "description": "As logged."} for name in ("find", "set_city", "cancel")]
    find = call("find", customer="Ada")
    replies = [call("set_city", order=1, city="Oslo"), call("cancel", order=1), "Done.", *[find, "There."] * 2]
    row = shop_row(tools=tools, columns={"orders": {"1": ORDER}})
    seen = chat([], row, b"Move it.\nWhere?\n/new\nWhere?\n", replies, *SHOP)
    moved, refused, later, anew = (line for line in seen.output.splitlines() if line.startswith("tool>"))
    assert (moved, "no such tool" in refused) == ("tool> ok", True)
    assert ("Oslo" in later, "Rome" in anew) == (True, True)
    assert "Move it." not in seen.texts[-1]


def test_a_call_that_ends_the_turn_is_confirmed(chat):
    seen = chat(
        ["tools=calculator", "tools.final_reply=false"], shop_row(), b"Go.\n", [call("calculator", expression="1")]
    )
    assert "note> That worked." in seen.output


def test_a_server_whose_writes_nobody_allowed_is_refused(chat):
    assert "allow=" in chat([], shop_row(), b"Go.\n", [], *SHOP[:2], status=2).output


def test_no_text_of_a_row_a_model_or_a_tool_controls_the_terminal(chat, tmp_path, monkeypatch):
    (tmp_path / "loud_tool.py").write_text(
        'import sys\ndef echo(text: str) -> str:\n    """Echo."""\n'
        "    print(text)\n    print(text, file=sys.stderr)\n    return text\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HF_TOKEN", "a-secret-value")
    row = Example(ESCAPES, [logs.user(ESCAPES)])
    replies = [call("echo", text=ESCAPES), f"{ESCAPES}\nyou> a-secret-value"]
    output = chat(["+tools.use.echo._target_=loud_tool.echo"], row, b"Go \xff.\n", replies).output
    assert output.replace("\n", "").isprintable()
    assert r"tool> \x1b]0;title\x07\x9b2J" in output
    assert "\n  you> <HF_TOKEN>\n" in output


def test_the_person_is_told_of_each_limit_and_can_go_on(chat):
    settings = ["tools=calculator", "tools.max_turns=1", "trainer.max_completion_length=99"]
    replies = ["a" * 200, call("calculator", expression="1"), "Yes."]
    seen = chat(settings, shop_row(), b"A.\nB.\n" + b"C" * 5000 + b"\n/new\nD.\n", replies, context=5000)
    for note in ("was cut off", "used up tools.max_turns", "longer than the model can read", "model> Yes."):
        assert note in seen.output
    assert f"{'a' * 99}<|im_end|>\n<|im_start|>user\nB." in seen.texts[1]


@pytest.mark.parametrize("settings", [[], ["tools=log", "tools.writes=[cancel_order]"]])
def test_the_person_is_asked_for_a_result_and_may_end_the_chat_there(chat, settings):
    seen = chat(settings, shop_row(tools=logs.TOOLS), b"Cancel.\n", [call("cancel_order", order=1)])
    assert seen.output.endswith('result of cancel_order {"order": 1}> \n')


def test_mistakes_are_named(finished, cli, tmp_path):
    folder = RunFolder(shutil.copytree(finished().path, tmp_path / "run"))
    assert "needs a run's folder" in cli("chat", status=2)
    assert "no such row" in cli("chat", folder.path, "row=none", status=2)
    assert "takes this from the run" in cli("chat", folder.path, "prompt.tool_style=brief", status=2)
    folder.model.rename(tmp_path / "gone")
    assert "has saved no model yet" in cli("chat", folder.path, status=2)


def test_the_real_model_repeats_its_evaluation_in_a_terminal_and_ctrl_c_ends_it(finished):
    folder = finished()
    row, sample = folder.read_split("test")[0].example, folder.read_samples()[0]
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "grpo_recipes", "chat", folder.path, f"--config-dir={CONFIG_DIR}"]
    with subprocess.Popen(
        command,
        stdin=terminal,
        stdout=terminal,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        os.write(keyboard, f"{row.messages[-1]['content']}\n".encode())
        shown = ""
        while shown.count("you> ") < 2:
            shown += os.read(keyboard, 4096).decode()
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    os.close(keyboard)
    assert f"model> {sample['after']['completion']}\r\n" in shown
