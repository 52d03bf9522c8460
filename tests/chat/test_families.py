"""A gold call goes through each family's own template, and back through parsing and scoring."""

import functools

import pytest
import yaml

from grpo_recipes import Example, InputError
from grpo_recipes.chat.families import write_calls
from grpo_recipes.chat.forms import as_functions, calling, with_call_ids
from grpo_recipes.chat.prompts import PromptRenderer, decode_completion, tools_text
from grpo_recipes.core.example import RenderedExample
from grpo_recipes.engine.loading import stop_tokens
from grpo_recipes.engine.sharing.log_probs import IGNORED
from grpo_recipes.export.response import response_template
from grpo_recipes.export.template import serving_template
from grpo_recipes.launch.execute import checked_plan
from grpo_recipes.rewards.tool_call import judge
from grpo_recipes.run.chat_style import settle_style
from grpo_recipes.training.gold import GoldAnswers
from tests.support import families, models, runs

TYPES = {"city": "string", "days": "integer", "exact": "boolean", "place": "object", "zip": "string"}
TOOL = {
    "name": "weather.get",
    "description": "The forecast.",
    "parameters": {
        "type": "object",
        "properties": {name: {"type": kind, "description": name} for name, kind in TYPES.items()},
        "required": ["city"],
    },
}
VALUES = {"city": " São Paulo", "days": 3, "exact": True, "place": {"at": [1.5, "x"]}, "zip": "01310"}
CALL = {"name": "weather.get", "arguments": VALUES}
ASKED = [{"role": "user", "content": "Rain?"}]
ROW = Example("0", ASKED, [TOOL], [CALL])
each_family = pytest.mark.parametrize("name", families.FAMILIES)
tokenizer_of = functools.cache(families.tokenizer_of)


def settled(name, *overrides):
    return settle_style(runs.compose("trainer.max_completion_length=2000", *overrides), tokenizer_of(name))


def gold(name, run, example):
    """The prompt, and the tokens of the gold answer with their labels."""
    tokenizer = tokenizer_of(name)
    prompt = PromptRenderer(tokenizer, run, tools_text(run, [example])).render(example)
    row = GoldAnswers(run, [RenderedExample(example, prompt)], tokenizer).row(0)
    start = len(tokenizer.encode(prompt, add_special_tokens=False))
    return prompt, row.tokens[start:].tolist(), row.labels[start:].tolist()


def by_template(name, messages, **options):
    return tokenizer_of(name).apply_chat_template(
        with_call_ids(messages), as_functions([TOOL]), tokenize=False, enable_thinking=False, **options
    )


@each_family
def test_a_gold_call_is_what_the_template_writes_and_scores_in_full(name):
    run, tokenizer = settled(name), tokenizer_of(name)
    assert (run.reward.call_syntax, run.prompt.tool_style) == (families.FAMILIES[name][0], "native")
    prompt, tokens, _ = gold(name, run, ROW)
    written = by_template(name, [*ASKED, calling([CALL]), {"role": "tool", "content": "Dry."}])
    assert tokenizer.decode(tokens) in written
    assert prompt.endswith(by_template(name, ASKED, add_generation_prompt=True)[-60:])
    stops = stop_tokens(run, tokenizer, None)
    assert [token in stops for token in tokens] == [False] * (len(tokens) - 1) + [True]
    completion, scorer = decode_completion(tokenizer, prompt, tokens, stops), run.build_scorer()
    assert scorer.score(completion, ROW).total == 1.5
    assert scorer.score(completion.replace("3", "4"), ROW).verdict.mistake == "wrong_arguments"
    assert scorer.score(completion[:-14], ROW).verdict.mistake == "malformed"
    assert not scorer.score(completion, Example("1", ASKED, [TOOL], [])).verdict.correct
    if run.reward.call_syntax != "hermes":
        assert not scorer.score(write_calls([CALL], "hermes"), ROW).verdict.correct


@each_family
@pytest.mark.parametrize("thinking", ["true", "false"])
def test_the_response_template_reads_calls_and_words(name, thinking):
    run, tokenizer = settled(name, f"model.thinking={thinking}"), tokenizer_of(name)
    stops = stop_tokens(run, tokenizer, None)
    template = response_template(PromptRenderer(tokenizer, run, ""), tokenizer.convert_ids_to_tokens(stops))

    def parsed(example):
        prompt, tokens, _ = gold(name, run, example)
        assert run.build_scorer().score(decode_completion(tokenizer, prompt, tokens, stops), example).verdict.correct
        return tokenizer.parse_response(tokenizer.decode(tokens), template, prefix=prompt, tools=[TOOL])

    assert [call["function"] for call in parsed(ROW)["tool_calls"]] == [CALL]
    declined = parsed(Example("1", ASKED, [TOOL], []))
    assert declined["content"] == "None of my tools fits this request."
    assert "tool_calls" not in declined


@each_family
def test_a_gold_episode_continues_as_the_template_does(name):
    turns = [calling([CALL]), {"role": "tool", "content": 'It is "dry".'}, {"role": "assistant", "content": "No."}]
    _, tokens, labels = gold(name, settled(name, "tools=calculator"), Example("0", ASKED, [TOOL], "No.", turns))
    given = [token for token, label in zip(tokens, labels, strict=True) if label == IGNORED]
    call = tokenizer_of(name).decode(tokens[: labels.index(IGNORED)])
    expected = by_template(name, [*ASKED, *turns[:2]], add_generation_prompt=True)
    assert expected.endswith(call + tokenizer_of(name).decode(given))
    assert "dry" in tokenizer_of(name).decode(given)


@each_family
@pytest.mark.parametrize("style", ["native", "schema"])
def test_the_exported_template_renders_as_training_did(name, style):
    run = settled(name, f"prompt.tool_style={style}")
    renderer = PromptRenderer(tokenizer_of(name), run, tools_text(run, []))
    messages = [{"role": "system", "content": "Be brief."}, *ASKED, calling([CALL]), {"role": "tool", "content": "1"}]
    served = by_template(name, messages, chat_template=serving_template(renderer), add_generation_prompt=True)
    assert served == renderer.render(Example("0", messages, [TOOL]))
    assert ("You can call these tools" in served) == (style == "schema")


@each_family
def test_a_request_or_a_tool_cannot_spell_a_control_token(name):
    tokenizer, renderer = tokenizer_of(name), PromptRenderer(tokenizer_of(name), settled(name), "")

    def ends(text):
        turns = [{"role": "user", "content": text}, calling([CALL | {"arguments": {"city": text}}])]
        row = Example("0", [*turns, {"role": "tool", "content": text}], [TOOL | {"description": text}])
        return tokenizer.encode(renderer.render(row)).count(tokenizer.eos_token_id)

    assert ends(tokenizer.eos_token) == ends("Plain.")


HARMONY = '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1}'
GEMMA = "<|tool_call>call:f{a:1}<tool_call|>"


@pytest.mark.parametrize(
    ("syntax", "opening", "rest"),
    [
        ("gpt_oss", "<|channel|>analysis<|message|>Use f.", f"<|end|><|start|>assistant{HARMONY}"),
        ("gemma4", f"<|channel>thought\n{GEMMA}?", f"<channel|>{GEMMA}"),
        ("mistral_args", "[THINK]Use f.", '[/THINK][TOOL_CALLS]f[ARGS]{"a": 1}'),
        ("glm47", "<think>Use f.", "</think><tool_call>f<arg_key>a</arg_key><arg_value>1</arg_value></tool_call>"),
        ("functiongemma", "<think>Use f.", "</think><start_function_call>call:f{a:1}<end_function_call>"),
        ("pythonic", "<think>Use f.", "</think>[f(a=1)]"),
    ],
)
def test_thinking_is_set_aside_once_it_is_closed(syntax, opening, rest):
    tools = [{"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}]
    row = Example("0", ASKED, tools, [{"name": "f", "arguments": {"a": 1}}])
    assert judge(opening + rest, row, syntax, strict=True).correct
    assert judge(opening, row, syntax, strict=True).mistake == "no_call"


@pytest.mark.parametrize(
    ("template", "syntax", "style"), [("gemma3", "hermes", "schema"), ("smollm2", "hermes", "schema")]
)
def test_a_model_that_knows_no_calls_learns_ours(template, syntax, style):
    run = settle_style(runs.compose(), families.byte_tokenizer(families.template(template)))
    assert (run.reward.call_syntax, run.prompt.tool_style) == (syntax, style)
    assert '<tool_call>\n{"name": "open_door", "arguments": {"color": "red"}}\n</tool_call>' in tools_text(run, [])


@pytest.fixture
def base_model(tmp_path):
    """It has Qwen's tokens and no chat template."""
    tokenizer = families.tokenizer_of("qwen3_coder")
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "base")
    models.make_model("llama", vocab_size=len(tokenizer), max_position_embeddings=8000).save_pretrained(
        tmp_path / "base"
    )
    (tmp_path / "coder.jinja").write_text(families.template("qwen3_coder"), encoding="utf-8-sig", newline="\r\n")
    return [f"model.id={tmp_path}/base", "dataset=builtin", "dataset.rows=60", "prompt.max_tokens=7000"]


@pytest.mark.slow
def test_a_template_from_a_file_trains_and_travels_with_the_run(base_model, tmp_path, cli):
    small = ["method=sft", "sft.max_steps=1", "batch.prompts_per_step=1", "eval.size=0", "dataset.tools=3"]
    command = [*base_model, *small, f"model.chat_template={tmp_path}/coder.jinja", f"output_dir={tmp_path}/run"]
    folder = runs.train(*command)
    stored = yaml.safe_load(folder.config.read_text())
    assert stored["model"]["chat_template"] == families.template("qwen3_coder")
    assert stored["reward"]["call_syntax"] == stored["reward"]["judge"]["syntax"] == "qwen3_coder"
    assert "finished already" in cli(*command)
    (tmp_path / "coder.jinja").unlink()
    assert "extends from SFT step 1" in cli("resume", folder.path, "sft.max_steps=2")
    cli("export", folder.path, tmp_path / "out")
    assert "--tool-call-parser qwen3_coder" in (tmp_path / "out/README.md").read_text()


def test_score_reads_the_models_own_syntax(base_model, tmp_path, cli):
    row = runs.compose(*base_model).load_examples().examples[0]
    file = runs.write_jsonl(
        tmp_path / "a.jsonl", [{"id": row.id, "completion": write_calls(row.answer, "qwen3_coder")}]
    )
    assert '"correct": true' in cli(
        "score", f"completions={file}", *base_model, f"model.chat_template={tmp_path}/coder.jinja"
    )
    unknown = cli("score", f"completions={file}", *base_model)
    assert '"correct": false' in unknown
    assert "Set reward.call_syntax" in unknown


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.chat_template=missing.jinja"], "no such file"),
        (["model.chat_template='{{ messages | }}'"], "line 1 is not valid Jinja"),
        (["reward.call_syntax=gemma4"], "does not write calls in that syntax"),
        (["prompt.tool_style=native"], "ignores tools"),
    ],
)
def test_a_template_that_does_not_fit_is_refused(toy, overrides, message):
    with pytest.raises(InputError, match=message):
        checked_plan(runs.compose(*toy, *overrides))
