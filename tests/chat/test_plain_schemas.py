"""The templates that read only plain types still show what lies behind references and unions."""

import enum
import functools
from typing import Literal

import pytest
from pydantic import BaseModel
from transformers import AutoTokenizer

from grpo_recipes import Example
from grpo_recipes.chat.forms import as_functions, calling, with_call_ids
from grpo_recipes.chat.prompts import PromptRenderer
from grpo_recipes.export.gguf_file import write_gguf
from grpo_recipes.export.template import serving_template
from grpo_recipes.rewards.tool_call import judge
from grpo_recipes.run.chat_style import settle_style
from tests.support import families, models, runs
from tests.support.llama_server import post, serving

ASKED = [{"role": "user", "content": "?"}]
hiding = pytest.mark.parametrize("name", ["gemma4", "gptoss"])


class Colour(enum.Enum):
    TEAL = "teal"


class Wheel(BaseModel):
    inches: int
    spare: "Wheel | None" = None


class Bell(BaseModel):
    pitch: float


class Order(BaseModel):
    wheel: Wheel
    colour: Colour | None = None
    gears: Literal[31, 71] = 31
    extra: Bell | list[str] | None = None


@functools.cache
def renderer_of(name, *overrides):
    tokenizer = families.byte_tokenizer(families.template(name))
    return PromptRenderer(tokenizer, settle_style(runs.compose(*overrides), tokenizer), ""), tokenizer


def tools(schema):
    return [{"name": "f", "description": "Orders.", "parameters": schema}]


def prompt(name, schema, *overrides):
    return renderer_of(name, *overrides)[0].render(Example("0", ASKED, tools(schema)))


def one(spec, **rest):
    return {"type": "object", "properties": {"a": spec}, **rest}


@hiding
def test_every_field_and_option_of_a_pydantic_model_is_shown(name):
    shown = prompt(name, Order.model_json_schema())
    assert [word for word in ("inches", "spare", "teal", "71", "pitch") if word not in shown] == []
    assert 'type:<|"|><|"|>' not in shown
    assert ": any" not in shown


POINT = {"type": "object", "properties": {"x": {"type": "number", "description": "Across"}}, "required": ["x"]}
DEFINITIONS = {"$defs": {"P": POINT | {"$anchor": "p"}, "a/b": POINT, "P[T]": POINT}, "definitions": {"P": POINT}}


@hiding
@pytest.mark.parametrize(
    ("spec", "plain"),
    [
        *(({"$ref": to}, POINT) for to in ("#/$defs/P", "#/definitions/P", "#p", "#/$defs/a~1b", "#/$defs/P%5BT%5D")),
        ({"allOf": [{"$ref": "#/$defs/P"}], "description": "Where"}, POINT | {"description": "Where"}),
        ({"type": "array", "items": {"$ref": "#/definitions/P"}}, {"type": "array", "items": POINT}),
        ({"anyOf": [{"$ref": "#/$defs/P"}, {"type": "null"}]}, POINT | {"nullable": True}),
        ({"type": ["string", "null"]}, {"type": "string", "nullable": True}),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, {"type": "string", "enum": ["a", "b"]}),
    ],
)
def test_it_is_shown_as_the_template_shows_the_plain_schema(name, spec, plain):
    assert prompt(name, one(spec, **DEFINITIONS)) == prompt(name, one(plain), "prompt.plain_schemas=false")


@hiding
@pytest.mark.parametrize("count", [1, 9])
def test_references_that_multiply_or_never_end_give_a_bounded_prompt(name, count):
    def level(number):
        return {"type": "object", "properties": {f"k{n}": {"$ref": f"#/$defs/{number + 1}"} for n in range(count)}}

    schema = one({"$ref": "#/$defs/0"}, **{"$defs": {str(number): level(number) for number in range(400)}})
    assert len(prompt(name, schema)) < 100_000


@hiding
@pytest.mark.parametrize("spec", [{"$ref": "#"}, {"$ref": "other.json#/P"}, {"$ref": "#/type/x/y"}, True, {}])
def test_a_reference_that_leads_nowhere_leaves_the_parameter_listed(name, spec):
    assert "the_key" in prompt(name, {"type": "object", "properties": {"the_key": spec}})


@hiding
def test_the_exported_template_renders_a_clients_own_schema_as_training_did(name):
    (renderer, tokenizer), schema = renderer_of(name), Order.model_json_schema()
    served = tokenizer.apply_chat_template(
        ASKED,
        as_functions(tools(schema)),
        chat_template=serving_template(renderer),
        tokenize=False,
        add_generation_prompt=True,
    )
    assert served == prompt(name, schema)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_coder", "glm4moe"])
def test_a_template_that_prints_the_schema_is_left_alone(name):
    assert renderer_of(name)[0].template == families.template(name)


@pytest.mark.parametrize("name", ["qwen3_coder", "qwen3_5_think", "qwen3_6", "qwen3_8", "gemma4", "gemma4_v10"])
def test_true_and_null_are_taught_and_read_as_the_template_spells_them(name):
    renderer, tokenizer = renderer_of(name)
    call = {"name": "f", "arguments": {"a": True, "b": None, "c": [None, False]}}
    turns = with_call_ids([*ASKED, calling([call]), {"role": "tool", "content": "Done."}])
    reply = renderer.render_reply(calling([call]))
    assert reply in tokenizer.apply_chat_template(turns, tokenize=False)
    assert judge(reply, Example("0", ASKED, tools({}), [call]), renderer.syntax, strict=True).correct


@pytest.mark.slow
@pytest.mark.needs("llama-server")
@hiding
def test_llama_cpp_passes_over_the_macros(downloads, tmp_path, name):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.chat_template = serving_template(renderer_of(name)[0])
    model = models.make_model("llama", vocab_size=len(tokenizer))
    write_gguf(tmp_path / "m.gguf", "m", model, tokenizer, [tokenizer.eos_token_id], "f32")
    with serving(tmp_path, "--model", "m.gguf", "--jinja", "--ctx-size", 1024) as url:
        served = post(f"{url}/apply-template", {"messages": ASKED, "tools": as_functions(tools(POINT))})["prompt"]
    assert prompt(name, POINT).endswith(served.removeprefix(tokenizer.bos_token))
    assert "Across" in served
