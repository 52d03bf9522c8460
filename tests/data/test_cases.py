"""Small generated files, each with what it means. Each stands for a kind of fault in reading."""

import json
from pathlib import Path

import pytest

from grpo_recipes.data.parsing.traces import NO_CALL_TO_A_MODEL
from tests.support import runs

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("name", sorted(file.name.removesuffix(".case.json") for file in CASES.glob("*.case.json")))
def test_case(name):
    case = json.loads((CASES / f"{name}.case.json").read_text(encoding="utf-8"))
    # A case counts the turns that call, unless it asks for the replies too.
    settings = ["dataset=file", f"dataset.path={CASES / case['file']}", "dataset.no_call_turns=false"]
    run = runs.compose(*settings, *case.get("overrides", []))
    scorer, collection = run.build_scorer(), run.load_examples()
    dropped = [
        row for row in collection.dropped if "no_call_turns" not in row.reason and row.reason != NO_CALL_TO_A_MODEL
    ]
    assert (len(collection.examples), dropped, collection.warnings) == (case["examples"], [], [])
    for check in case["checks"]:
        example = collection.examples[check["example"]]
        shown = "\n".join(message["content"] for message in example.messages)
        shown += json.dumps([example.messages, example.tools], ensure_ascii=False)
        assert [text for text in check.get("has", []) if text not in shown] == []
        assert [text for text in check.get("lacks", []) if text in shown] == []
        for kind in ("right", "wrong"):
            for text in check.get(kind, []):
                assert scorer.score(text, example).verdict.correct == (kind == "right"), text
