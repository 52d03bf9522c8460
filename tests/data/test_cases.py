"""Small generated files, each with what it means. Each stands for a kind of fault in reading."""

import json
from pathlib import Path

import pytest

from tests.support import runs

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("name", sorted(file.name.removesuffix(".case.json") for file in CASES.glob("*.case.json")))
def test_case(name):
    case = json.loads((CASES / f"{name}.case.json").read_text(encoding="utf-8"))
    run = runs.compose("dataset=file", f"dataset.path={CASES / case['file']}", *case.get("overrides", []))
    scorer, collection = run.build_scorer(), run.load_examples()
    assert (len(collection.examples), collection.dropped, collection.warnings) == (case["examples"], [], [])
    for check in case["checks"]:
        example = collection.examples[check["example"]]
        shown = "\n".join(message["content"] for message in example.messages)
        shown += json.dumps([example.messages, example.tools], ensure_ascii=False)
        assert [text for text in check.get("has", []) if text not in shown] == []
        assert [text for text in check.get("lacks", []) if text in shown] == []
        for kind in ("right", "wrong"):
            for text in check.get(kind, []):
                assert scorer.score(text, example).verdict.correct == (kind == "right"), text
