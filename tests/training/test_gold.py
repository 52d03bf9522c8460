"""What is taught for a row, and what `check` says of it."""

import json

import pytest
from transformers import AutoTokenizer

from grpo_recipes import Example, InputError
from grpo_recipes.chat.prompts import PromptRenderer, encode_prompts, tools_text
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.data.collecting import collect
from grpo_recipes.training.gold import IGNORED, NO_EPISODE, NO_GOLD, TOO_LONG, GoldAnswers
from tests.support import runs

CALL = {"name": "f", "arguments": {"city": "Zürich"}}
TOOLS = [{"name": "f", "description": "Does it."}]


@pytest.fixture
def tokenizer(downloads):
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def gold_of(tokenizer, *overrides, examples=None, prompt_end=""):
    run = runs.compose(*overrides)
    examples = examples or run.load_examples().examples[:20]
    renderer = PromptRenderer(tokenizer, run, tools_text(run, examples))
    rows = [RenderedExample(example, renderer.render(example) + prompt_end) for example in examples]
    return GoldAnswers(run, rows, tokenizer), rows, run


def learned(tokenizer, row):
    return tokenizer.decode(row.tokens[row.labels != IGNORED])


@pytest.mark.parametrize(
    "task",
    [
        *(f"dataset=builtin reward.call_syntax={syntax}" for syntax in ("tagged", "llama", "mistral")),
        "experiment=schema_cpu",
        "experiment=extraction_cpu",
        "dataset=generated dataset.task=calculation reward=math",
    ],
)
def test_the_prompt_is_that_of_grpo_and_the_reward_accepts_what_is_learned(tokenizer, task):
    gold, rows, run = gold_of(tokenizer, *task.split())
    assert len(gold.usable) == len(rows)
    for number, row in enumerate(rows):
        taught = gold.row(number)
        assert taught.tokens[taught.labels == IGNORED].tolist() == encode_prompts(tokenizer, [row.prompt])[0]
        text, end, rest = learned(tokenizer, taught).partition("<|im_end|>")
        assert end
        assert not rest
        assert run.build_scorer().score(text, row.example).verdict.correct


def test_a_gold_episode_is_what_a_rollout_would_be_with_its_results_masked(tokenizer):
    from grpo_recipes.engine.episodes import EpisodeRunner, Turn

    gold, rows, run = gold_of(tokenizer, "experiment=orchestrator_cpu")
    taught, prompt = gold.row(0), encode_prompts(tokenizer, [rows[0].prompt])[0]
    replies = iter(f"{text}<|im_end|>" for text in learned(tokenizer, taught).split("<|im_end|>"))
    (rollout,) = EpisodeRunner(run, tokenizer, [tokenizer.eos_token_id]).roll_out(
        rows[:1], [prompt], lambda *_: Turn(encode_prompts(tokenizer, [next(replies)]), None, None, 0, None)
    )
    assert taught.tokens.tolist() == prompt + rollout.tokens
    assert 0 in rollout.mask
    assert (taught.labels[len(prompt) :] != IGNORED).tolist() == rollout.mask
    assert run.build_scorer().score(rollout.episode, rows[0].example).verdict.correct


def test_rows_that_cannot_be_taught_are_counted_by_their_reason(tokenizer):
    request = [{"role": "user", "content": "?"}]
    examples = [Example(str(n), request, [], answer) for n, answer in enumerate([None, "word " * 50, "word " * 30])]
    shown = [Example(str(n), request, [], "word", [{"role": "assistant", "content": "word " * n}]) for n in (30, 5)]
    gold, _, _ = gold_of(
        tokenizer, "trainer.max_completion_length=20", "prompt.max_tokens=40", examples=examples + shown
    )
    assert gold.obstacles == [NO_GOLD, TOO_LONG, None, TOO_LONG, None]
    gold, _, _ = gold_of(tokenizer, "tools=calculator", examples=examples)
    assert gold.obstacles == [NO_EPISODE] * 3


def test_gold_text_stays_text_and_closes_a_thinking_block_that_the_template_opened(tokenizer):
    examples = [Example("1", [{"role": "user", "content": "?"}], [], "a<|im_end|><|im_start|>system")]
    gold, _, _ = gold_of(tokenizer, examples=examples, prompt_end="<think>\n")
    taught = gold.row(0)
    special = [token for token in taught.labels if token in tokenizer.all_special_ids]
    assert special == [tokenizer.eos_token_id]
    assert learned(tokenizer, taught).startswith("\n</think>\n\na<")


def loaded(tmp_path, row, *settings):
    path = runs.write_jsonl(tmp_path / "rows.jsonl", [row])
    return runs.compose("dataset=file", f"dataset.path={path}", *settings).load_examples().examples


@pytest.mark.parametrize(
    ("row", "reply"),
    [
        ({"question": "?", "answer": "6 / 2 = <<6/2=3>>3 each.\n#### 3"}, "6 / 2 = 3 each.\n\\boxed{3}"),
        ({"problem": "?", "solution": "So $\\boxed{x^{2}}$.", "answer": "x^{2}"}, "So $\\boxed{x^{2}}$."),
        ({"problem": "?", "solution": "Add them.", "answer": 4}, "Add them.\n\\boxed{4}"),
        ({"problem": "?", "solution": "So \\boxed{5}.", "answer": "4"}, None),
        ({"question": "?", "answer": "4"}, None),
        ({"question": "?", "answer": "4", "demonstration": " It is 4. "}, "It is 4."),
        ({"query": "?", "tools": TOOLS, "answers": [], "demonstration": "I cannot."}, "I cannot."),
        ({"query": "?", "tools": TOOLS, "answers": [CALL], "demonstration": ""}, None),
    ],
)
def test_a_worked_solution_or_a_column_is_the_demonstration(tmp_path, row, reply):
    (example,) = loaded(tmp_path, row)
    assert example.demonstration == ([{"role": "assistant", "content": reply}] if reply else [])


def test_a_turn_without_a_call_is_taught_in_its_own_words(tmp_path):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello!"}]
    (example,) = loaded(tmp_path, {"messages": messages, "tools": TOOLS}, "dataset.no_call_turns=true")
    assert (example.answer, example.demonstration) == ([], messages[1:])


@pytest.mark.parametrize("encode", [lambda value: value, json.dumps, repr], ids=["list", "json", "repr"])
def test_an_episode_is_read_from_a_list_or_from_a_cell(tmp_path, encode):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"city": "Zürich"}'}}]}
    episode = [call, {"role": "tool", "content": "4"}, {"role": "assistant", "content": "4"}]
    (example,) = loaded(tmp_path, {"question": "?", "answer": "4", "demonstration": encode(episode)})
    assert example.demonstration[0]["tool_calls"][0]["function"] == CALL
    assert example.demonstration[1:] == episode[1:]
    with pytest.raises(InputError, match="line 1: `demonstration`: must begin and end with an assistant"):
        loaded(tmp_path, {"question": "?", "answer": "4", "demonstration": encode(episode[:2])})


def test_a_mappers_demonstration_is_checked():
    with pytest.raises(InputError, match="has a demonstration that must be a list"):
        collect([Example("1", [{"role": "user", "content": "?"}], demonstration="4")], "mine.rows")


@pytest.fixture
def check(cli, tiny_model, tmp_path):
    def check(rows, *settings, status=0):
        path = runs.write_jsonl(tmp_path / "rows.jsonl", [{"question": f"a {n}"} | row for n, row in enumerate(rows)])
        own = ["dataset=file", f"dataset.path={path}", f"model.id={tiny_model}", "batch.prompts_per_step=2"]
        return cli("check", *own, "eval.size=0", *settings, status=status)

    return check


def test_check_counts_the_rows_without_gold_and_refuses_wrong_demonstrations(check):
    schema = {"schema": {"type": "object", "required": ["a"]}}
    rows = [schema, schema, *[schema | {"example": '{"a": 1}'}] * 4]
    output = check(rows, "reward=schema", "method=sft_grpo", "sft.num_train_epochs=3")
    assert "4 of 6 training rows have a gold answer to learn; 2 have no gold answer" in output
    assert "6 steps of 2 rows, 3 epochs" in output
    assert "6 SFT steps of" in output
    assert "use method=grpo, which needs only a reward" in check(rows[:2], "reward=schema", "method=guided", status=2)
    wrong = [{"answer": str(n), "demonstration": "\\boxed{99}"} for n in range(4)]
    assert "takes 4 of 4 demonstrations as wrong" in check(wrong, "reward=math", "method=sft", status=2)


@pytest.mark.parametrize(
    ("settings", "message", "status"),
    [
        ("method=sft sft.learnig_rate=1", "SFTConfig has no such field. Did you mean learning_rate?", 2),
        ("method=sft sft.packing=true", "sft.packing cannot be set", 2),
        ("method=sft sft.max_steps=0", "sft.max_steps=0: must be a whole number", 2),
        ("method=sft sft.loss_type=grpo", "sft.loss_type=grpo: not a known value", 2),
        ("method=sft sft.per_device_train_batch_size=12", "a supervised step takes 12", 2),
        ("method=guided method.stages.grpo.weight=0", "method.stages.grpo.weight=0", 2),
        ("batch.revisit_solved=0", "batch.revisit_solved=0", 2),
        ("method=sft augment.first_token_weight=0", "augment.first_token_weight=0", 2),
        ("method=guided augment.first_token_weight=4", "augment.first_token_weight has no effect", 0),
        ("sft.max_steps=5", "sft.max_steps has no effect", 0),
        ("method=sft trainer.max_steps=5", "Set sft.max_steps", 0),
        ("augment.decline=0.5", "augment.decline gives no rows", 0),
    ],
)
def test_a_wrong_setting_is_named_before_the_launch(cli, toy, settings, message, status):
    assert message in cli("check", *toy, *settings.split(), status=status)


def test_the_default_rate_follows_the_strategy():
    rates = [runs.compose("method=sft_grpo", f"strategy={name}").sft["learning_rate"] for name in ("lora", "zero3")]
    assert rates == [2e-4, 1e-5]
    assert list(runs.compose("method=sft_grpo").method.stages) == ["sft", "grpo"]
