"""The marks on rows that a teacher wrote."""

import json

from grpo_recipes import compose
from grpo_recipes.data.families import families
from grpo_recipes.data.splits import split_examples

TOOLS = [{"name": "ping", "description": "Ping a host.", "parameters": {"type": "object", "properties": {}}}]
WORDINGS = ("Ping {}.", "Is {} up?", "See whether {} answers.")


def read(tmp_path):
    rows = [
        {"query": wording.format(f"host{task}"), "tools": TOOLS, "answers": [{"name": "ping", "arguments": {}}]}
        | {"synthesized_by": "big", "synthesized_task": f"task{task}"}
        for task in range(20)
        for wording in WORDINGS
    ]
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return compose("dataset=file", f"dataset.path={path}").load_examples().examples


def test_the_wordings_of_a_task_stay_on_one_side_of_the_split(tmp_path):
    splits = split_examples(read(tmp_path), seed=0, test_size=20, validation_size=5, train_size=None, fits=bool)
    test, validation, train = ({row.synthesized_task for row in rows} for rows in vars(splits).values())
    assert (len(test), len(validation), len(train)) == (7, 2, 11)
    assert len(test | validation | train) == 20


def test_the_wordings_of_a_task_count_once_in_an_interval(tmp_path):
    examples = read(tmp_path)
    assert {row.synthesized_by for row in examples} == {"big"}
    assert len(set(families(examples))) == 20
