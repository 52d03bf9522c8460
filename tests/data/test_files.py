"""Containers and encodings: a file as people save it gives the examples of a clean one."""

import csv
import gzip
import io
import json

import datasets
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from grpo_recipes import InputError
from grpo_recipes.data import file
from grpo_recipes.data.collecting import collect
from tests.support.formats import ROWS, TOOL

OTHER = {"name": "wait", "description": "Grüße – “now”", "parameters": {"type": "object", "properties": {}}}
CLEAN = [
    {
        "id": "02134",
        "query": 'Café; "x", y\nz',
        "tools": [TOOL],
        "answers": [{"name": "ship", "arguments": {"zip": "1"}}],
    },
    {"id": "NA", "query": "NA", "tools": [OTHER, TOOL], "answers": [{"name": "wait", "arguments": {"days": 2}}]},
]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def load(path, **options):
    return collect(file.load(str(path), **options), "grpo_recipes.data.file.load")


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def table(rows, header=None, cell=lambda value: json.dumps(value, ensure_ascii=False), **dialect):
    text = io.StringIO()
    cells = [[value if isinstance(value, str) else cell(value) for value in row.values()] for row in rows]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header or list(rows[0]), *cells])
    return text.getvalue()


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


FILES = {
    "array.json": json.dumps(CLEAN, indent=2),
    "array_by_line.json": "[\n" + ",\n".join(map(json.dumps, CLEAN)) + "\n]",
    "indented.jsonl": "\n".join(json.dumps(row, indent=1) for row in CLEAN),
    "wrapped.json": json.dumps({"version": 1, "data": CLEAN}),
    "with_columns.json": json.dumps({"columns": list(CLEAN[0]), "data": CLEAN}),
    "joined_arrays.json": "".join("\ufeff" + json.dumps([row]) for row in CLEAN),
    "joined_forms.json": json.dumps(CLEAN[0], indent=1) + json.dumps(CLEAN[1:]),
    "data_frame.json": json.dumps([CLEAN[0], CLEAN[1] | {"score": float("nan")}]),
    "long_number.json": json.dumps([CLEAN[0], CLEAN[1] | {"hash": 2**64}]),
    "mark.json": json.dumps(CLEAN).encode("utf-8-sig"),
    "lines.json": "\r\n" + lines(CLEAN).replace("\n", "\r\n\r\n"),
    "strings.jsonl": lines(
        {key: v if isinstance(v, str) else json.dumps(v) for key, v in row.items()} for row in CLEAN
    ),
    "pasted.jsonl": f"```json\n{lines(CLEAN)}```\n",
    "pasted.json": f"```json\n{json.dumps(CLEAN, indent=1)}\n```\n",
    "pasted.csv": f"```csv\n{table(CLEAN)}```\n",
    "mark.jsonl": lines(CLEAN).encode("utf-8-sig"),
    "wide.jsonl": lines(CLEAN).encode("utf-16"),
    "wide_without_mark.jsonl": lines(CLEAN).encode("utf-16-be"),
    "windows.jsonl": lines(CLEAN).encode("cp1252"),
    "packed.jsonl.gz": gzip.compress(lines(CLEAN).encode(), mtime=0),
    "plain.csv": table(CLEAN),
    "reprs.csv": table(CLEAN, cell=repr),
    "excel.csv": ("sep=;\nExport of tools, 2026\n;;;\n" + table(CLEAN, delimiter=";") + ";;;\n")
    .replace("\n", "\r\n")
    .encode("cp1252"),
    "header.csv": table(CLEAN, header=[" ID", "Query ", "TOOLS", "Answers"]).encode("utf-8-sig"),
    "tabs.txt": table(CLEAN, delimiter="\t").encode("utf-16"),
    "packed.tsv.gz": gzip.compress(table(CLEAN, delimiter="\t").encode(), mtime=0),
}


@pytest.fixture
def clean(tmp_path):
    collection = load(saved(tmp_path, "clean.jsonl", lines(CLEAN)))
    assert [row.id for row in collection.examples] == ["02134", "NA"]
    return collection


@pytest.mark.parametrize("name", FILES)
def test_a_text_file_gives_the_clean_examples(tmp_path, clean, name):
    assert load(saved(tmp_path, name, FILES[name])) == clean


def test_arrows_containers_give_the_clean_examples_without_its_filled_in_nulls(tmp_path, clean):
    rows = datasets.Dataset.from_list(CLEAN)
    rows.to_parquet(tmp_path / "rows.parquet")
    datasets.DatasetDict(train=rows, test=rows.select([0])).save_to_disk(tmp_path / "folder")
    assert load(tmp_path / "rows.parquet") == load(tmp_path / "folder") == clean
    assert len(load(tmp_path / "folder", split="test").examples) == 1


def test_unquoted_tsv_keeps_a_cells_own_quotes(tmp_path):
    row = ROWS["xlam"] | {"query": '"Hello," he said.'}
    path = saved(tmp_path, "a.tsv", "\t".join(row) + "\n" + "\t".join(row.values()) + "\n")
    assert load(path).examples[0].messages[0]["content"] == row["query"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("question", ["é", "Grüßenaïve", "¿Qué?§Café±ñ" * 9, "x" * 70_000 + "é"], ids=len)
def test_text_that_is_unlike_prose_is_decoded_rightly(tmp_path, question, encoding):
    (example,) = load(saved(tmp_path, "a.csv", f"question,answer\n{question},1\n".encode(encoding))).examples
    assert example.messages[-1]["content"] == question


@pytest.mark.parametrize("half", ["\ud83d", "\ud83dA", "\ude00"], ids=ascii)
def test_half_a_surrogate_pair_in_an_array_costs_its_row_and_is_never_replaced(tmp_path, half):
    rows = [{"question": text, "answer": 1} for text in ("😀", half, "last")]
    found = load(saved(tmp_path, "a.json", json.dumps(rows)))
    assert [row.messages[-1]["content"] for row in found.examples] == ["😀", "last"]
    assert "surrogate" in found.dropped[0].detail


@pytest.mark.parametrize(
    ("request_", "encoding"),
    [
        ("Wie groß ist die Fläche von Köln?", "cp1252"),
        ("Отправьте посылку в Москву", "cp1251"),
        ("Jaka jest pogoda w Łodzi? Proszę o prognozę.", "cp1250"),
        ("请告诉我北京的天气", "gb18030"),
    ],
    ids=lambda value: value if value.isascii() else "",
)
def test_a_code_page_is_found_far_into_a_file_and_noted(tmp_path, request_, encoding):
    found = load(
        saved(tmp_path, "a.jsonl", lines([ROWS["xlam"]] * 300 + [ROWS["xlam"] | {"query": request_}]).encode(encoding))
    )
    assert found.examples[-1].messages[0]["content"] == request_
    assert f"is read as {encoding}" in found.notes[0]


def test_lone_accents_are_not_taken_for_another_alphabet(tmp_path):
    content = "question,answer\nQual è la città più grande?,Roma\nÈ vero?,sì\n".encode("cp1252")
    examples = load(saved(tmp_path, "a.csv", content)).examples
    assert [row.messages[-1]["content"] for row in examples] == ["Qual è la città più grande?", "È vero?"]


def test_another_encoding_can_be_named(tmp_path):
    path = saved(tmp_path, "b.jsonl", lines([ROWS["xlam"] | {"query": "Größe"}]).encode("mac_roman"))
    assert load(path, encoding="mac_roman").examples[0].messages[0]["content"] == "Größe"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines(CLEAN).encode() + lines(CLEAN).encode("cp1252"), "line 3 is not UTF-8.*mixes encodings"),
        ("question,answer\nCafé,1\n".encode() + "Café,2\n".encode("cp1252"), "line 3 is not UTF-8"),
        (b"question,answer\nCaf\xc3\xa9,1\n" + b"a,2\n" * 20_000 + b"Caf\xe9,3\n", "line 20003 is not UTF-8"),
        (json.dumps(CLEAN)[:-1], "cut short"),
        (json.dumps(CLEAN, indent=1).replace('"NA"', "NA"), r"line \d+: not valid JSON"),
        ('[\n{"question": "a", "answer": 1},\n]', "line 2: not valid JSON .a stray comma"),
        (",\n".join(json.dumps(row, indent=1) for row in CLEAN), r"line \d+: not valid JSON .a stray comma"),
        (lines(CLEAN * 20) + json.dumps(CLEAN[0]) + ",\n", "line 41: not valid JSON .a stray comma"),
        ("[" + "\n".join(map(json.dumps, CLEAN)) + "]", "line 2: not valid JSON .Expecting ','"),
        ("\n// Two rows\n" + json.dumps(CLEAN), "line 2: not valid JSON .JSON allows no comments"),
        (lines(CLEAN) + "# More\n" + lines(CLEAN), "line 3: not valid JSON .JSON allows no comments"),
        (table(CLEAN) + '3,"open', "line 5: its quotes do not pair up"),
        ("query,Query,answers\n", "two columns are named query"),
        ("a,b\n1,2\n", "dataset.columns"),
        ("query,answers\na,b,c\n", "has 3 cells for 2 columns"),
        (b"PK\x03\x04", "workbook"),
        (gzip.compress(lines(CLEAN).encode(), mtime=0)[:-20], "cannot be read"),
        ("", "it is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_ambiguous_or_broken_file_names_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, "file", content))


@pytest.mark.parametrize(
    ("start", "end"),
    [('{"query": "', '"}'), ('[{"query": "', '"}]'), ("query,answers\n", ""), ('query,answers\n"', "")],
)
def test_a_row_past_the_size_limit_is_refused(tmp_path, start, end):
    filler = "x" * 99 + ("\n" if start.endswith('\n"') else "x")
    with pytest.raises(InputError, match="may have 8,000,000 characters"):
        load(saved(tmp_path, "large.gz", gzip.compress((start + filler * 200_000 + end).encode(), 1)))


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\r\x00\ufeff"), min_size=1).filter(str.strip)
VALUES = st.recursive(
    TEXT | st.integers() | st.booleans() | st.none(), lambda inner: st.lists(inner, max_size=3), max_leaves=5
)


@in_one_folder
@given(
    st.lists(st.tuples(TEXT, VALUES), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_text_survives_every_container(tmp_path, pairs, delimiter, encoding):
    tool = TOOL | {"parameters": {"type": "object", "properties": {"zip": {}}}}
    answers = [[{"name": "ship", "arguments": {"zip": value}}] for _, value in pairs]
    rows = [
        {"query": text, "tools": [tool], "answers": answer} for (text, _), answer in zip(pairs, answers, strict=True)
    ]
    for content in (lines(rows), json.dumps(rows), table(rows, delimiter=delimiter, quoting=csv.QUOTE_ALL)):
        examples = load(saved(tmp_path, "rows", content.encode(encoding))).examples
        assert [(row.messages[0]["content"], row.answer) for row in examples] == [
            (r["query"], r["answers"]) for r in rows
        ]


def count_or_refusal(path):
    try:
        collection = load(path)
    except InputError:
        return None
    return len(collection.examples) + len(collection.dropped)


@in_one_folder
@given(st.sampled_from(list(FILES.values())), st.integers(0, 900), st.integers(0, 30), st.binary(max_size=4))
def test_a_damaged_file_loads_or_is_refused_and_never_crashes(tmp_path, content, start, length, noise):
    data = content if isinstance(content, bytes) else content.encode()
    assert count_or_refusal(saved(tmp_path, "rows", data[:start] + noise + data[start + length :])) != 0


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path] * bool(path) + [found for key, child in children for found in places(child, (*path, key))]


@pytest.mark.parametrize("name", ROWS)
def test_a_wrong_value_anywhere_in_a_row_costs_at_most_that_row(tmp_path, name):
    # A file in which most calls fit no tool is refused as a whole.
    rows = [ROWS[name]] * 10
    for *parents, last in places(ROWS[name]):
        for wrong in (None, 1, True, "", "x", [], [1], [[]], {}, {"a": None}):
            rows.append(parent := json.loads(json.dumps(ROWS[name])))
            for key in parents:
                parent = parent[key]
            parent[last] = wrong
    assert count_or_refusal(saved(tmp_path, "rows", lines(rows))) >= len(rows)
