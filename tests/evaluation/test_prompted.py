"""The baseline `prompted`: its examples, its prompts, and the verdict against it."""

import json
from types import SimpleNamespace

import pytest

from grpo_recipes import Example, Run
from grpo_recipes.chat.forms import calling
from grpo_recipes.chat.prompts import encode_prompts
from grpo_recipes.data.collecting import collect
from grpo_recipes.data.prepare import prepare_data
from grpo_recipes.evaluation import harm, wording
from grpo_recipes.evaluation.results import summarise
from grpo_recipes.launch.execute import checked_plan, execute
from grpo_recipes.run.chat_style import settle_style
from grpo_recipes.store.files import read_lines
from grpo_recipes.store.folder import RunFolder
from grpo_recipes.training.examples import choose_examples
from grpo_recipes.worker.wandb_content import summary_of
from tests.support import families, models, runs

SIX_TOOLS = ("dataset=builtin", "dataset.tools=6", "dataset.rows=100")
WITH_EXAMPLES = ("eval.prompted_examples=3", "trainer.max_steps=3")


def chosen(*overrides, family="smollm2", context=None, examples=None):
    """The tokenizer has a token for each byte."""
    end = families.FAMILIES.get(family, (None, "<|im_end|>"))[1]
    tokenizer = families.byte_tokenizer(families.template(family), end)
    run = settle_style(runs.compose("prompt.max_tokens=9000", "eval.size=10", *overrides), tokenizer)
    data = prepare_data(run, collect(examples, "test") if examples else run.load_examples(), tokenizer, set(), True)
    config = SimpleNamespace(get_text_config=lambda: SimpleNamespace(max_position_embeddings=context))
    prompted = choose_examples(run, data.splits, tokenizer, data.tools_text, config)
    return prompted, data, [prompted.render(row.example) for row in data.splits["test"]] if prompted else []


def test_the_examples_cover_the_tools_and_are_only_rows_that_may_be_shown():
    prompted, data, prompts = chosen(*SIX_TOOLS, "dataset.same_tools=true", "dataset.demonstrations=6")
    assert len({example.answer[0]["name"] for example in prompted.examples}) == 6
    shown = [row.example for row in data.splits["train"] if f"\n{row.example.messages[0]['content']}<" in prompts[0]]
    assert {row.id for row in shown} == {row.id for row in prompted.examples}
    assert not any(row.checked_only for row in shown)
    assert prompts[0].count("<tools>") == 1
    assert chosen(*SIX_TOOLS, "dataset.demonstrations=0")[0] is None
    assert chosen(*SIX_TOOLS, "eval.prompted_examples=0")[0] is None


@pytest.mark.parametrize("family", ["smollm2", "gemma3", *families.FAMILIES])
def test_rows_with_tools_of_their_own_still_begin_alike(family):
    prompted, data, prompts = chosen(*SIX_TOOLS, "eval.prompted_examples=2", family=family)
    assert len(prompted.examples) == 2
    assert len({prompt.rpartition("<tools>")[0] for prompt in prompts}) == 1
    for row, prompt in zip(data.splits["test"], prompts, strict=True):
        assert all(tool["name"] in prompt.rpartition("<tools>")[2] for tool in row.example.tools)


def test_the_system_text_that_differs_stays_with_its_request():
    def row(n):
        messages = [{"role": "system", "content": f"Write SQL.\nTable t{n}."}, {"role": "user", "content": f"Q{n}?"}]
        return Example(str(n), messages, answer=f"A{n}")

    prompted, data, prompts = chosen("reward=toy", "eval.prompted_examples=1", examples=list(map(row, range(40))))
    shown, asked = prompted.examples[0].id, data.splits["test"][0].example.id
    assert prompts[0] == (
        f"<|im_start|>system\nWrite SQL.<|im_end|>\n<|im_start|>user\nTable t{shown}.\n\nQ{shown}?<|im_end|>\n"
        f"<|im_start|>assistant\nA{shown}<|im_end|>\n<|im_start|>user\nTable t{asked}.\n\nQ{asked}?<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


def test_an_episode_with_a_failed_call_is_no_example():
    def row(n):
        call = calling([{"name": "look", "arguments": {}}]) | {"weight": n % 2}
        episode = [call, {"role": "tool", "content": "1"}, {"role": "assistant", "content": "Done."}]
        return Example(str(n), [{"role": "user", "content": f"Q{n}?"}], demonstration=episode)

    prompted, _, _ = chosen("reward=toy", "tools=look", examples=list(map(row, range(40))))
    assert {int(example.id) % 2 for example in prompted.examples} == {1}


def test_the_examples_leave_room_for_the_longest_row_and_its_reply():
    settings = (*SIX_TOOLS, "dataset.same_tools=true", "trainer.max_completion_length=200")
    prompted, _, prompts = chosen(*settings, context=2200)
    lengths = map(len, encode_prompts(families.byte_tokenizer(families.template("smollm2")), prompts))
    assert 1850 < max(lengths) <= 2000
    assert 1 < len(prompted.examples) < len(chosen(*settings)[0].examples) == 32
    assert chosen(*settings, context=300)[0] is None


def evaluation_of(before, prompted, after):
    def answer(correct):
        return {"completion": "", "correct": correct, "lenient": correct, "mistake": None, "reward": 0}

    samples = [
        {
            "split": "test",
            "before": answer(n < before) | {"prompted": {"answer": answer(n < prompted), "examples": 8}},
            "after": answer(n < after),
        }
        for n in range(50)
    ]
    return summarise(samples, [Example(str(n), [{"role": "user", "content": str(n)}]) for n in range(50)])


@pytest.mark.parametrize(
    ("correct", "tone", "words"),
    [
        ((0, 20, 40), "better", "Training beats prompting with 8 examples: +40.0 points"),
        ((0, 38, 40), "unclear", "The data cannot tell training from prompting with 8 examples: +4.0 points"),
        ((0, 40, 20), "worse", "Training does worse than prompting with 8 examples: -40.0 points"),
        ((20, 5, 40), "better", "The model improved: +40.0 points"),
        ((30, 40, 10), "worse", "The model got worse: -40.0 points"),
    ],
)
def test_the_verdict_is_against_the_better_baseline(correct, tone, words):
    evaluation = evaluation_of(*correct)
    assert wording.conclusion(evaluation).startswith(words)
    assert harm.tone(evaluation) == tone
    assert evaluation["prompted"]["accuracy"] == correct[1] / 50
    assert harm.is_worse(evaluation) == (correct[2] < correct[0])


def greedy(model_path, prompt, length):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = AutoModelForCausalLM.from_pretrained(model_path), AutoTokenizer.from_pretrained(model_path)
    inputs = tokenizer(prompt, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=length, do_sample=False)[0, inputs.input_ids.size(1) :]
    return tokenizer.decode(output).removesuffix("<end>").strip()


@pytest.mark.slow
def test_a_run_reports_what_plain_transformers_answers_after_the_examples(finished, tiny_model, toy, cli, tmp_path):
    folder = finished(
        *WITH_EXAMPLES, "method=sft_rejection", "sft.max_steps=2", "strategy=zero3", "backend.processes=2"
    )
    plan = checked_plan(runs.compose(*toy, *WITH_EXAMPLES, "method=sft_rejection"))
    samples = [sample for sample in folder.read_samples() if sample["split"] == "test"]
    answers = [sample["before"]["prompted"]["answer"]["completion"] for sample in samples]
    prompts = [plan.prompted.render(row.example) for row in folder.read_split("test")]
    assert answers[:5] == [greedy(tiny_model, prompt, 6) for prompt in prompts[:5]]
    assert answers != [sample["before"]["completion"] for sample in samples]
    assert plan.duration.evaluations > checked_plan(runs.compose(*toy, "method=sft_rejection")).duration.evaluations

    evaluation = folder.read_evaluation()
    prompted = evaluation["prompted"]
    assert prompted["gain"]["value"] == pytest.approx(evaluation["after"]["accuracy"] - prompted["accuracy"])
    summary = summary_of(Run.from_folder(folder))
    assert (summary["test/prompted/accuracy"], summary["test/verdict"]) == (prompted["accuracy"], harm.tone(evaluation))
    cli("export", folder.path, tmp_path / "served", "stage=sft")
    card = (tmp_path / "served/README.md").read_text()
    for text in (cli("status", folder.path), folder.report.read_text(), card):
        assert "prompted" in text.lower()
    assert "After SFT, rejection sampling " in cli("status", folder.path)
    assert "prompted" in cli("compare", folder.path, finished().path, f"out={tmp_path}/both.html")
    template = (tmp_path / "served/chat_template.jinja").read_text()
    assert not any(example.messages[0]["content"] in template + card for example in plan.prompted.examples)


@pytest.mark.slow
def test_the_answers_are_reused_by_a_resume_and_by_a_point_with_the_same_examples(toy, tmp_path):
    def prompted_answers(name, *overrides, baseline=None):
        plan = checked_plan(runs.compose(*toy, *WITH_EXAMPLES, f"output_dir={tmp_path / name}", *overrides))
        assert execute(plan, baseline=baseline).status == "finished"
        return {sample["before"]["prompted"]["answer"]["completion"] for sample in plan.run.folder.read_samples()}

    prompted_answers("first")
    file = RunFolder(tmp_path / "first").baseline
    planted = read_lines(file)
    for answer in planted:
        answer["prompted"]["answer"]["completion"] = "planted"
    runs.write_jsonl(file, planted)
    assert prompted_answers("same", baseline=file) == {"planted"}
    assert "planted" not in prompted_answers("other", "eval.prompted_examples=2", baseline=file)
    assert prompted_answers("same", "trainer.max_steps=4") == {"planted"}


@pytest.mark.slow
def test_an_episode_follows_whole_episodes(tmp_path):
    model = models.write_caller(tmp_path / "model")
    episodes = ("experiment=toy_episodes", "dataset._target_=toy_task.episodes", "eval.prompted_examples=2")
    run = runs.compose(*episodes, f"model.id={model}", f"output_dir={tmp_path / 'run'}", "trainer.max_steps=1")
    plan = checked_plan(run)
    prompt = plan.prompted.render(plan.data.splits["test"][0].example)
    assert prompt.count("<tool_response>") == 2
    assert execute(plan).evaluation["prompted"]["examples"] == 2
    assert all("episode" in json.dumps(answer["prompted"]) for answer in run.folder.read_baseline())
