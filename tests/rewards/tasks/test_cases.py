"""Small generated rows, each with completions that are right and wrong. Each stands for a kind of fault."""

import json
from pathlib import Path

import pytest

from grpo_recipes import InputError
from tests.support import runs

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("name", sorted(file.name.removesuffix(".case.json") for file in CASES.glob("*.case.json")))
def test_case(name, sandbox_kinds):
    case = json.loads((CASES / f"{name}.case.json").read_text(encoding="utf-8"))
    run = runs.compose("dataset=file", f"dataset.path={CASES / case['file']}", *case["overrides"])
    if name == "sql-ddl-only":
        with pytest.raises(InputError, match="have no rows"):
            run.load_examples()
        return
    scorer, examples = run.build_scorer(), run.load_examples().examples
    assert len(examples) == case["examples"]
    misjudged = [
        (kind, text)
        for check in case["checks"]
        for kind in ("right", "wrong")
        for text in check.get(kind, [])
        if scorer.score(text, examples[check["example"]]).verdict.correct != (kind == "right")
    ]
    assert misjudged == []
