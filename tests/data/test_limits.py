"""A small file cannot take much memory, and an ordinary large one is read."""

import gzip
import json
import subprocess
import sys

import openpyxl
import pytest

from grpo_recipes import InputError
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.files import json_rows

ROWS = [{"question": f"{number} " + "x" * 100_000, "answer": 1} for number in range(100)]
IN_ONE_GIGABYTE = """
import resource, sys
from grpo_recipes.data.files.source import Source
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
print([row.error for row in Source(sys.argv[1], ["question"]).rows()])
"""


def load(path):
    return collect(file.load(str(path)), "grpo_recipes.data.file.load")


def workbook(path, far_cell):
    book = openpyxl.Workbook()
    book.active.append(["question", "answer"])
    book.active.append(["One?", 1])
    book.active[far_cell] = "x"
    book.create_sheet("Empty")
    book.save(path)
    return path


@pytest.mark.parametrize("form", ["one line", "indented", "a row a line"])
def test_ten_megabytes_of_rows_under_a_key_are_read(tmp_path, form):
    text = json.dumps({"data": ROWS}, indent=1 if form == "indented" else None)
    if form == "a row a line":
        text = text.replace('{"question', '\n{"question')
    (tmp_path / "a.json").write_text(text)
    assert len(load(tmp_path / "a.json").examples) == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "text", ["[" * 100_000 + "]" * 100_000, "[" + '{"a":' * 35_000 + "1" + "}" * 35_000 + "]"], ids=len
)
def test_deep_nesting_is_refused_in_little_memory(tmp_path, text):
    (tmp_path / "a.json").write_text(text)
    done = subprocess.run([sys.executable, "-c", IN_ONE_GIGABYTE, tmp_path / "a.json"], capture_output=True, text=True)
    assert "nested deeper than the limit" in done.stdout + done.stderr


@pytest.mark.parametrize("start", ["[", '{"data": ['])
def test_a_packed_document_of_too_many_values_is_refused(tmp_path, start):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(f"{start}{'{},' * 8_000_000}".encode(), 1))
    with pytest.raises(InputError, match="15,000,000 values"):
        load(tmp_path / "a.json.gz")


def test_a_document_past_the_limit_is_refused_and_json_lines_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_CHARACTERS", 200_000)
    (tmp_path / "a.json").write_text(json.dumps(ROWS[:3]))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, ROWS[:3])))
    assert len(load(tmp_path / "a.jsonl").examples) == 3
    with pytest.raises(InputError, match="Save it as JSON Lines"):
        load(tmp_path / "a.json")


@pytest.mark.parametrize("cell", ["Z1000000", "XFD1048576"])
def test_a_workbook_with_a_far_cell_is_refused_with_the_cause(tmp_path, cell):
    with pytest.raises(InputError, match=r"sheet Sheet needs more than the limit of 400 MB.*One cell far"):
        load(workbook(tmp_path / "a.xlsx", cell))


def test_a_stray_cell_within_the_limit_costs_only_its_row(tmp_path):
    found = load(workbook(tmp_path / "a.xlsx", "Z5000"))
    assert len(found.examples) == 1
    assert "row 5000" in found.dropped[0].detail
