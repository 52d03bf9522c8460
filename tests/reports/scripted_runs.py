"""Run folders of a tool-calling task, whose answers and metrics a test writes and the real evaluation judges."""

import random

import yaml

from grpo_recipes import Example
from grpo_recipes.chat.families import write_calls
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.evaluation.evaluator import Evaluator
from grpo_recipes.evaluation.results import write_results
from grpo_recipes.store.files import read_json, write_json
from tests.support import runs

GROUP = 8


def call(tool, value="x"):
    return write_calls([{"name": tool, "arguments": {"value": value}}], "tagged")


def row(name, tool, tools):
    answer = [{"name": tool, "arguments": {"value": "x"}}] if tool else []
    listed = [{"name": each, "parameters": {}} for each in tools]
    return RenderedExample(Example(name, [{"role": "user", "content": f"Request {name}"}], listed, answer), name)


def scripted_run(real, path, answers, *overrides, train_rows=400, metrics=()):
    """`answers` has each test row's tool, and its completions before and after. `real` lends its run.json."""
    run = runs.compose("dataset=builtin", "batch.prompts_per_step=4", f"output_dir={path}", *overrides)
    folder, state = run.folder, read_json(real.state)
    state["data"]["rows"] = {"test": len(answers), "validation": 0, "train": train_rows}
    write_json(folder.state, state | {"max_steps": len(metrics)})
    folder.config.write_text(yaml.safe_dump(run.to_settings()))
    tools = sorted({tool for tool, _, _ in answers if tool})
    folder.write_split("test", [row(str(n), tool, tools) for n, (tool, _, _) in enumerate(answers)])
    folder.write_split("train", [row(tool, tool, tools) for tool in tools])
    folder.grpo.write(metrics)
    evaluator = Evaluator(run, run.build_scorer())
    before, after = (evaluator.judge_again([{"completion": each[side]} for each in answers]) for side in (1, 2))
    write_results(evaluator, before, after)
    return folder


def sampled_steps(courses, steps, groups, seed=0, alike=0.4):
    """Metrics of parts whose chance of success goes from one value to another during the first half of the steps.

    `courses` has both values and the part's weight in the draws. `alike` is the correlation within a group.
    """
    chance = random.Random(seed)
    lines = []
    for step in range(1, steps + 1):
        line = {"step": step}
        outcomes = []
        for name in chance.choices(list(courses), [weight for _, _, weight in courses.values()], k=groups):
            first, last, _ = courses[name]
            mean = first + (last - first) * min(1, max(0, (step / steps - 0.3) / 0.2))
            spread = 1 / alike - 1
            own = chance.betavariate(mean * spread, (1 - mean) * spread) if 0 < mean < 1 else mean
            outcomes.append(sum(chance.random() < own for _ in range(GROUP)))
            line[f"parts/{name}/correct"] = line.get(f"parts/{name}/correct", 0) + outcomes[-1]
            line[f"parts/{name}/sampled"] = line.get(f"parts/{name}/sampled", 0) + GROUP
        share = sum(outcomes) / (groups * GROUP)
        signal = sum(0 < correct < GROUP for correct in outcomes) / groups
        lines.append(line | {"full_match_rate": share, "reward": share + 0.5, "signal_rate": max(signal, 0.3)})
    return lines
