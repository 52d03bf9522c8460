"""Our verdicts against those of BFCL's own checker."""

import copy
import importlib
import json
import sys
import types
from collections import Counter, defaultdict

import pytest

from grpo_recipes import Example, compose
from grpo_recipes.chat.families import write_calls
from grpo_recipes.rewards.tool_call import judge, partial_credit


@pytest.fixture
def official(bfcl_package, monkeypatch):
    # The real module imports every vendor's client.
    models = defaultdict(lambda: types.SimpleNamespace(underscore_to_dot=False))
    monkeypatch.setitem(
        sys.modules, "bfcl_eval.constants.model_config", types.SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    )
    checker = importlib.import_module("bfcl_eval.eval_checker.ast_eval.ast_checker")

    def is_valid(row, truth, calls):
        made = [{call["name"]: call["arguments"]} for call in calls]
        return checker.ast_checker(row["function"], made, truth, checker.Language.PYTHON, row["id"], "any")["valid"]

    return is_valid


def other_values(value):
    if isinstance(value, bool):
        return {"value": not value, "type": int(value)}
    if isinstance(value, int | float):
        as_other_number = float(value) if isinstance(value, int) else int(value)
        return {"value": value + 1, "type": str(value), "number type": as_other_number}
    if isinstance(value, str):
        return {"value": f"{value}x", "type": [value], "spelling": f" {value.upper()}."}
    return {"value": [*value, 1] if isinstance(value, list) else {"extra": 1}, "type": json.dumps(value)}


def mutations(answer):
    gold = [{"name": call["name"], "arguments": call["arguments"]} for call in answer]

    def changed(index, **parts):
        return [call | parts if number == index else call for number, call in enumerate(copy.deepcopy(gold))]

    yield from {"gold": gold, "reordered": gold[::-1], "repeated": gold + gold[:1], "call missing": gold[1:]}.items()
    yield "one for another", gold[:1] * len(gold)
    for index, call in enumerate(answer):
        arguments = call["arguments"]
        yield "name", changed(index, name=f"{call['name']}_2")
        yield "added", changed(index, arguments=arguments | {"extra": 1})
        for key, value in arguments.items():
            yield "missing", changed(index, arguments={name: v for name, v in arguments.items() if name != key})
            for kind, other in other_values(value).items():
                yield kind, changed(index, arguments=arguments | {key: other})
            for other in call["allowed"][key][1:]:
                if other != "" and "{" not in str(other):
                    yield "other allowed value", changed(index, arguments=arguments | {key: other})


def test_our_verdicts_agree_with_the_official_checkers(shared_data, official):
    folder = shared_data / "bfcl"
    examples = {row.id: row for row in compose("dataset=bfcl", f"dataset.path={folder}").load_examples().examples}
    cases, valid, differing = Counter(), Counter(), []
    for answers in (folder / "possible_answer").iterdir():
        rows, truths = (map(json.loads, file.read_text().splitlines()) for file in (folder / answers.name, answers))
        for row, truth in zip(rows, truths, strict=True):
            example = examples[row["id"]]
            for kind, calls in mutations(example.answer):
                expected = official(row, truth["ground_truth"], calls)
                cases[kind] += 1
                valid[expected] += 1
                ours = judge(write_calls(calls, "tagged"), example).correct
                if ours != expected:
                    differing.append((row["id"], kind, ours))
    assert (cases.total(), cases["gold"]) == (15_882, 600)
    assert min(valid.values()) > 2000
    # Its first expected call allows Microsoft or Apple. BFCL pairs that with the Apple call, which a later one needs.
    assert differing == [("parallel_178", "reordered", True)]


def test_overlapping_allowed_values_are_paired_up():
    answer = [
        {"name": "f", "arguments": {"a": 1}, "allowed": {"a": values, "b": ["x", ""]}} for values in ([1, 2], [1])
    ]
    example = Example("0", [], [], answer)
    completion = write_calls([{"name": "f", "arguments": {"a": a}} for a in (1, 2)], "tagged")
    assert judge(completion, example).correct
    assert partial_credit(write_calls(answer[:1], "tagged"), Example("0", [], [], answer[:1])) == 1
