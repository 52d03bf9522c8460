import json

import pytest

from tests.support.proxy import QuietHandler, serve

XSD = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">{more}<xs:element name="pet"><xs:complexType>
<xs:sequence><xs:element name="age" type="xs:int"/></xs:sequence></xs:complexType></xs:element></xs:schema>"""
PERSON = {"type": "object", "required": ["name", "age"], "properties": {"name": {"pattern": "^(a|aa)+\\1$|^[A-Z]"}}}


def test_the_json_schema_test_suite_agrees(shared_data, task):
    groups = [g for file in sorted((shared_data / "jsonschema").glob("*.json")) for g in json.loads(file.read_text())]
    scorer, rows = task("schema", [{"prompt": "?", "schema": group["schema"]} for group in groups])
    assert sum(len(group["tests"]) for group in groups) == 571
    assert all("nothing is fetched" in row.detail for row in rows.dropped)
    assert len(rows.dropped) <= 2
    for example in rows.examples:
        for case in groups[int(example.id)]["tests"]:
            for text in (json.dumps(case["data"]), f"Here:\n```json\n{json.dumps(case['data'])}\n```"):
                assert scorer.score(text, example).verdict.correct == case["valid"], case["description"]


@pytest.mark.parametrize(
    ("schema", "completion", "reward"),
    [
        (PERSON, '<think>{}</think>See [1]: {"name": "Al", "age": 3}. Done.', 1),
        (PERSON, '{"name": "Al"}', 0.5),
        (PERSON, "{}", 0.3),
        (PERSON, '{"name": "Al", "age": NaN}', 0),
        (PERSON, '{"person": {"name": "Al", "age": 3}', 0),
        (XSD.format(more=""), "Here:\n```xml\n<?xml version='1.0'?><pet><age>3</age></pet>\n```", 1),
        (XSD.format(more=""), "<pet><age>old</age></pet>", 0.5),
        (XSD.format(more=""), '<schema xmlns="http://www.w3.org/2001/XMLSchema"/>', 0.12),
        (XSD.format(more=""), "<other/>", 0.12),
        (PERSON, 'The names are: ["Al", "Bo"]', 0.12),
        ({"type": "array", "items": {"type": "string"}}, '["Al", 3]', 0.5),
        (XSD.format(more=""), "<pet><age>3</pet>", 0),
        (XSD.format(more=""), '<!DOCTYPE pet [<!ENTITY a "3">]><pet><age>&a;</age></pet>', 0),
    ],
)
def test_documents(score, schema, completion, reward):
    result = score("schema", {"prompt": "?", "schema": schema}, completion)
    assert (result.total, result.verdict.correct) == (pytest.approx(reward), reward == 1)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("date", "2026-02-28", "2026-02-30"),
        ("date-time", "2026-02-28T10:00:00Z", "tomorrow at ten"),
        ("duration", "PT2H", "2 hours"),
        ("email", "ida@example.org", "ida"),
        ("hostname", "example.org", "not a host"),
        ("uri", "https://example.org/a", "a page"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123"),
    ],
)
@pytest.mark.parametrize("draft", [{}, {"$schema": "http://json-schema.org/draft-07/schema#"}])
def test_a_format_is_checked(task, draft, name, right, wrong):
    scorer, rows = task("schema", [{"prompt": "?", "schema": draft | {"properties": {"a": {"format": name}}}}])
    scores = scorer.score_all([json.dumps({"a": value}) for value in (right, wrong)], rows.examples * 2)
    assert [score.verdict.correct for score in scores] == [True, False]


def test_a_row_whose_example_breaks_its_schema_is_left_out(task):
    rows = [{"prompt": "?", "schema": {"items": {"format": "date"}}, "example": [day]} for day in ("2026-01-01", "May")]
    assert task("schema", rows)[1].dropped_by_reason() == {"example breaks its schema": 1}


def test_an_empty_document_is_wrong_where_the_example_has_values(task):
    scorer, rows = task("schema", [{"prompt": "Make up a cat.", "schema": {"type": "object"}, "example": {"a": "Bo"}}])
    scores = scorer.score_all(["{}", '{"a": ""}', '{"a": "Al"}'], rows.examples * 3)
    assert [score.verdict.correct for score in scores] == [False, False, True]


def test_a_corrected_document_counts(score):
    reply = '{"name": "Al"}\nI forgot the age: {"name": "Al", "age": 3}'
    assert score("schema", {"prompt": "?", "schema": PERSON}, reply).verdict.correct


def test_a_pattern_that_backtracks_for_ever_is_cut_short(score):
    completion = json.dumps({"name": "a" * 90 + "!", "age": 1})
    result = score("schema", {"prompt": "?", "schema": PERSON}, completion, "reward.terms.schema_reward.seconds=0.3")
    assert result.verdict.mistake == "out_of_time_or_memory"


def test_nothing_is_fetched(task):
    asked = []

    class Listener(QuietHandler):
        def do_GET(self):
            asked.append(self.path)
            self.answer(200, b"{}", {})

    url = f"http://127.0.0.1:{serve(Listener).server_port}/other"
    schemas = [XSD.format(more=""), {"items": {"$ref": url}}, XSD.format(more=f'<xs:include schemaLocation="{url}"/>')]
    scorer, rows = task("schema", [{"prompt": "?", "schema": schema} for schema in schemas], "dataset.max_bad_share=1")
    assert rows.dropped_by_reason() == {"unusable schema": 2}
    hint = f'xmlns:i="http://www.w3.org/2001/XMLSchema-instance" i:noNamespaceSchemaLocation="{url}"'
    assert scorer.score(f"<pet {hint}><age>1</age></pet>", rows.examples[0]).total == 1
    assert scorer.score(f'<!DOCTYPE pet [<!ENTITY a SYSTEM "{url}">]><pet>&a;</pet>', rows.examples[0]).total == 0
    assert not asked


def test_a_schema_that_an_empty_value_passes_gets_a_warning(task):
    empty_xml = '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema"><xs:element name="a"/></xs:schema>'
    _, rows = task("schema", [{"prompt": "?", "schema": s} for s in (PERSON, {"type": "object"}, empty_xml)])
    assert "An empty value passes" in rows.warnings[0]
    assert rows.warnings[0].endswith("such as 1, 2.")


@pytest.mark.parametrize(
    ("found", "reward"),
    [
        ({"Name": " ZOË  lee.", "zip": "02134", "total": "1,200.50", "tags": ["b", "a"], "note": ""}, 1),
        ({"name": "Zoë Lee", "zip": 2134, "total": 1200.5, "tags": ["a", "b"]}, 0.75),
        ({"name": "Zoë Lee", "zip": "02134", "total": 1200.5, "tags": ["a", "b"], "note": "made up"}, 8 / 9),
        ({"name": ["Zoë Lee", "Al"], "zip": "02134"}, 1 / 3),
        ({}, 0),
        (["Zoë Lee"], 0),
    ],
)
def test_extraction_gives_the_fields_f1(score, found, reward):
    fields = {"name": "Zoë Lee", "zip": "02134", "total": 1200.5, "tags": ["a", "b"], "note": None}
    result = score("extraction", {"text": "?", "fields": fields}, f"```json\n{json.dumps(found)}\n```")
    assert (result.total, result.verdict.correct) == (pytest.approx(reward), reward == 1)


def test_fields_can_be_a_tables_columns(task, tmp_path):
    (tmp_path / "rows.csv").write_text("Letter;Full name;Age\nI am Al, 3.;Al;3\n")
    scorer, rows = task(
        "extraction", tmp_path / "rows.csv", "dataset.columns.text=Letter", "dataset.fields=[Full name,Age]"
    )
    assert "Fields: full_name, age" in rows.examples[0].messages[0]["content"]
    assert scorer.score('{"full name": "Al", "age": 3}', rows.examples[0]).verdict.correct
