"""Values work as people type them, and Hydra's own syntax keeps its meaning."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from grpo_recipes import compose
from grpo_recipes.config.typed_values import quote_values, text_of, value_of
from tests.support import runs
from tests.support.formats import ROWS

FOLDERS = ["Données", "番毙祭嘉", "Files (copy 2)", "[old] R&D #2", 'l\'été, "v2"', "a=b!", "a,b"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_path_works_as_typed(folder, tmp_path, cli):
    (tmp_path / folder).mkdir()
    rows = runs.write_jsonl(tmp_path / folder / "calls.jsonl", [ROWS["xlam"]])
    replies = runs.write_jsonl(tmp_path / folder / "replies.jsonl", [{"id": 0, "completion": "No."}])
    assert "kept 1" in cli("data", "dataset=file", f"dataset.path={rows}")
    assert '"correct": false' in cli("score", "dataset=file", f"dataset.path={rows}", f"completions={replies}")


@pytest.mark.parametrize("folder", FOLDERS[:-1])
def test_the_options_of_a_verb_on_runs_work_as_typed(folder, tmp_path, cli):
    assert str(tmp_path / folder) in cli("status", f"output_dir={tmp_path / folder}", status=2)


def test_python_takes_the_same_values():
    assert compose("output_dir=runs/Été (2)").output_dir.endswith("runs/Été (2)")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("dataset.instruction=Be brief, please", "Be brief, please"),
        ("dataset.instruction=Réponds: oui, ou non?", "Réponds: oui, ou non?"),
        ("dataset.columns.query=turns[?who=='user'].text | [0]", "turns[?who=='user'].text | [0]"),
        ("dataset.fields=[nom, prénom,'a,b',Price (€),3]", ["nom", "prénom", "a,b", "Price (€)", 3]),
        ("dataset.columns={query:Requête,context:[titre,l'été]}", {"query": "Requête", "context": ["titre", "l'été"]}),
        ("dataset.path=${oc.env:HOME}/Données", "${oc.env:HOME}/Données"),
        ("dataset.path='Données'", "Données"),
        ("dataset.sheet=2026.10", "2026.10"),
        ("output_dir=2026_01_05", "2026_01_05"),
        ("dataset.path=null", None),
        ("trainer.max_steps=1_000", 1000),
    ],
)
def test_a_value_means_what_was_typed(typed, value):
    assert value_of(quote_values([typed])[0]) == value


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("dataset.path=été.csv,Files (2)/a.csv", ["été.csv", "Files (2)/a.csv"]),
        ("dataset.path=choice(été.csv, b.csv)", ["été.csv", "b.csv"]),
        ("dataset.fields=[é,b],[c]", [["é", "b"], ["c"]]),
        ("seed=1, 2", [1, 2]),
        ("seed=range(1,3)", [1, 2]),
    ],
)
def test_a_sweep_keeps_its_points(typed, values):
    override = OverridesParser.create().parse_override(quote_values([typed], is_sweep=True)[0])
    assert [value_of(f"key={text}") for text in override.sweep_string_iterator()] == values


@pytest.mark.parametrize("values", ["1,2", "1, 2"])
def test_a_sweep_without_its_flag_is_still_explained(values, cli):
    assert "Add -m" in cli("data", f"seed={values}", status=2)


@given(st.text("aé ,()[]{}'\"\\:=#番", max_size=12))
def test_any_text_arrives_unchanged_and_is_quoted_once(text):
    [quoted] = quote_values([f"key=é{text}é"])
    assert text_of(quoted) == f"é{text}é"
    assert quote_values([quoted]) == [quoted]
