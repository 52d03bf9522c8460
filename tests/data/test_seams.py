"""A task or a format is added by writing a module, and no list is edited."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from grpo_recipes import Example, InputError, compose
from grpo_recipes.backends.remote.payload import _zip_package
from grpo_recipes.data import builtin
from tests.support.formats import CALL, REQUEST, ROWS, TOOL
from tests.support.runs import write_jsonl
from tests.support.sandbox import ROOT


def documented_blocks(page, heading):
    section = (ROOT / "docs" / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def file_name(block):
    return block.splitlines()[0].removeprefix("# ")


@pytest.fixture
def own_task(tmp_path, monkeypatch):
    """Loads rows with a task whose `read` has the given body."""
    monkeypatch.syspath_prepend(tmp_path)

    def load(body, rows):
        (tmp_path / "own_task.py").write_text(f"COLUMNS = ['word']\ndef read(row, folder): {body}")
        path = write_jsonl(tmp_path / "rows.jsonl", rows)
        return compose("dataset=file", "dataset.task=own_task", f"dataset.path={path}").load_examples()

    yield load
    sys.modules.pop("own_task", None)


def test_the_documented_task_reads_and_judges_from_outside_the_package(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    *files, command = documented_blocks("extending.md", "A task")
    for block in files:
        Path(file_name(block)).parent.mkdir(parents=True, exist_ok=True)
        Path(file_name(block)).write_text(block)
    Path("reviews.csv").write_text("Reviews of May\nComment;Stars\nLoved it.;5\nBroke at once.;1\n")
    _, verb, *settings = command.split()
    first, second = (json.loads(line) for line in cli(verb, *settings).splitlines() if line.startswith("{"))
    assert [message["content"] for message in first["messages"]] == ["Reply with positive or negative.", "Loved it."]
    assert (first["answer"], second["answer"]) == ({"sentiment": "positive"}, {"sentiment": "negative"})
    said = write_jsonl(tmp_path / "said.jsonl", [{"id": row, "completion": "Positive"} for row in "01"])
    scores = [json.loads(line) for line in cli("score", f"completions={said}", *settings).splitlines()]
    assert [(score["reward"], score["correct"]) for score in scores] == [(1, True), (0, False)]


@pytest.mark.parametrize(
    ("row", "detail"),
    [
        ({"other": "a"}, "has no `word`. If another column holds it, set dataset.columns.word=NAME"),
        ({"word": "x"}, "own_task.read raised ValueError: invalid literal"),
        ({"word": 1}, "must return a dict with the text `question`"),
    ],
)
def test_a_row_that_an_own_task_cannot_read_costs_only_that_row(own_task, row, detail):
    found = own_task("return {'question': row['word'], 'answer': int(row['word'])}", [{"word": "7"}] * 9 + [row])
    assert [example.answer for example in found.examples] == [7] * 9
    assert "line 10: " in found.dropped[0].detail
    assert detail in found.dropped[0].detail


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataset.task=maths", "Did you mean math"),
        ("dataset.task=json", r"no function read\(row, folder\)"),
        ("dataset.columns.quary=a", "Did you mean query"),
    ],
)
def test_an_unknown_task_or_column_is_refused(tmp_path, override, message):
    path = write_jsonl(tmp_path / "rows.jsonl", [ROWS["xlam"]])
    with pytest.raises(InputError, match=message):
        compose("dataset=file", f"dataset.path={path}", override).load_examples()


def test_a_remote_jobs_package_finds_the_documented_format_and_the_builtin_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (block,) = documented_blocks("contributing.md", "Adding a format")
    _zip_package(tmp_path / "package.zip")
    with zipfile.ZipFile("package.zip", "a") as archive:
        archive.writestr(file_name(block), block)
    Path("rows.tsv").write_text(f"Utterance\tInvocations\tTools\n{REQUEST}\t{[CALL]}\t{[TOOL]}\n")
    program = "import json, sys; sys.path.insert(0, 'package.zip'); from grpo_recipes.data import builtin, file\n"
    program += "print(json.dumps([vars(row) for row in (next(file.load('rows.tsv')), *builtin.generate(1))]))"
    read, generated = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert read == vars(Example("0", [{"role": "user", "content": REQUEST}], [TOOL], [CALL]))
    assert generated == vars(next(builtin.generate(1)))
