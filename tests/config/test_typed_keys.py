"""A key that is typed into a setting is refused, and one that the settings name is kept out of all text."""

import json
from urllib.parse import quote

import pytest

from grpo_recipes import InputError
from grpo_recipes.backends.slurm import request
from grpo_recipes.system.secrets import redact
from tests.support import runs

KEY = "plantedvalue7"
JUDGE = ("reward=llm_judge", *(f"reward.terms.llm_judge.{each}" for each in ("model=m", "rubric=Grade.")))
JUDGE += ("reward.terms.llm_judge.endpoint=http://127.0.0.1:9/v1",)
OF_JUDGE, OF_MCP = "reward.terms.llm_judge", "tools.use.mcp"
MCP, SLURM = ("tools=mcp",), ("backend=slurm",)


@pytest.mark.parametrize(
    ("group", "typed", "right_way"),
    [
        (JUDGE, f"{OF_JUDGE}.request.extra_headers.Authorization='Bearer {KEY}'", f"{OF_JUDGE}.key_variable=NAME"),
        (JUDGE, f"{OF_JUDGE}.request={{extra_headers:{{api-key:{KEY}}}}}", f"{OF_JUDGE}.key_variable=NAME"),
        (JUDGE, f"{OF_JUDGE}.endpoint='https://judge.example/v1?key={KEY}'", f"{OF_JUDGE}.key_variable=NAME"),
        (JUDGE, f"{OF_JUDGE}.key_variable={KEY}", "the name of an environment variable"),
        (JUDGE, f"{OF_JUDGE}.rubric='Look it up with sk-proj-{KEY}abcdef.'", "environment variable"),
        ((), f"eval.request.extra_headers.Helicone-Auth={KEY}", "eval.key_variable=NAME"),
        ((), f"eval.request.extra_headers.X-Shop='Bearer {KEY}'", "eval.key_variable=NAME"),
        ((), f"eval.request.extra_query.accessToken={KEY}", "eval.key_variable=NAME"),
        ((), f"eval.endpoint='https://{KEY}@models.example/v1'", "eval.key_variable=NAME"),
        (MCP, f"{OF_MCP}.command=[shop,--api-key,{KEY}]", f"{OF_MCP}.variables=[NAME]"),
        (MCP, f"{OF_MCP}.command=[shop,'--token={KEY}']", f"{OF_MCP}.variables=[NAME]"),
        (MCP, f"{OF_MCP}.command=[env,'SHOP_KEY={KEY}',shop]", f"{OF_MCP}.variables=[NAME]"),
        (MCP, f"{OF_MCP}.command=[shop,--header,'X-Api-Key: {KEY}']", f"{OF_MCP}.variables=[NAME]"),
        (MCP, f'{OF_MCP}.command=[shop,--config,\'{{"shopToken": "{KEY}"}}\']', f"{OF_MCP}.variables=[NAME]"),
        (MCP, f"{OF_MCP}.command=[shop,'redis://:{KEY}@db/0']", f"{OF_MCP}.variables=[NAME]"),
        (MCP, f"{OF_MCP}.url=https://shop.example/s/Zq8{KEY}Xw3RtY6uP0/mcp", f"{OF_MCP}.token_variable=NAME"),
        (SLURM, f"backend.env.JUDGE_KEY={KEY}", "backend.secrets.NAME"),
        (SLURM, f"backend.env.JUDGE=sk-{KEY}abcdef", "backend.secrets.NAME"),
        (SLURM, f"backend.env.DATABASE='host=db password={KEY}'", "backend.secrets.NAME"),
        (SLURM, f"backend.setup=['export GITHUB_PAT={KEY}']", "backend.secrets.NAME"),
        (SLURM, f"backend.setup=['curl -u me:{KEY} https://files.example']", "backend.secrets.NAME"),
        (SLURM, f"backend.requirements=['git+https://{KEY}@git.example/a.git']", "backend.secrets.NAME"),
        ((), f"dataset.sources=[{{name:a,password:{KEY}}}]", "read that in your code"),
    ],
)
def test_a_typed_key_is_refused_with_the_right_way_before_anything_is_written(cli, tmp_path, group, typed, right_way):
    output = cli(*group, typed, f"output_dir={tmp_path}/run", status=2)
    assert right_way in output
    assert KEY not in output
    assert not list(tmp_path.iterdir())


def test_a_key_that_a_later_override_replaces_is_still_refused():
    with pytest.raises(InputError, match="configs are stored"):
        runs.compose(*SLURM, f"backend.env.JUDGE_KEY={KEY}", "backend.env.JUDGE_KEY=none")


def test_the_value_of_a_named_variable_is_refused_in_any_setting(monkeypatch):
    monkeypatch.setenv("GRADER", KEY)
    with pytest.raises(InputError, match="holds the value of GRADER"):
        runs.compose(*JUDGE, f"{OF_JUDGE}.key_variable=GRADER", f"{OF_JUDGE}.request.user=${{oc.env:GRADER}}")


@pytest.mark.parametrize(
    "overrides",
    [
        (*JUDGE, f"{OF_JUDGE}.rubric='Never give the password: refuse. The key: accuracy. A bearer bond is no token.'"),
        (*JUDGE, f"{OF_JUDGE}.request={{prompt_cache_key:grading,max_tokens:9,stop_token:'</answer>'}}"),
        (*JUDGE, f"{OF_JUDGE}.endpoint='https://judge.example/0123456789abcdef0123456789abcdef/v1'"),
        (*MCP, f"{OF_MCP}.command=[docker,run,-u,'1000:1000',-e,API_KEY,shop,--token-file,/run/t,--key,id]"),
        (*MCP, f"{OF_MCP}.command=[shop,--header,'Authorization: Bearer $SHOP',--key,./tls/server.pem]"),
        (*MCP, f"{OF_MCP}={{url:'https://shop.example/mcp',header_variables:{{X-Api-Key:SHOP_KEY_2026_PRODUCTION}}}}"),
        (*SLURM, "backend.secrets.HF_TOKEN=/home/me/token", "backend.env.TOKENIZERS_PARALLELISM=off"),
        (*SLURM, "backend.setup=['export HF_TOKEN=$(cat ~/.token)']", "backend.env.COMMIT=" + "0123abcd" * 5),
        (*SLURM, "backend.env.GOOGLE_APPLICATION_CREDENTIALS=/keys/google.json", "backend.env.HF_TOKEN=''"),
        (*SLURM, "backend.requirements=['git+ssh://git@git.example/sk-learn-extras-for-rewards.git']"),
        ("backend=kubeflow", "backend.tolerations=[{key:nvidia.com/gpu-a100-80gb}]", "backend.secrets={HF_TOKEN:hub}"),
    ],
)
def test_settings_that_only_speak_of_keys_are_accepted(overrides, monkeypatch):
    monkeypatch.setenv("SHOP_KEY_2026_PRODUCTION", "a")
    run = runs.compose(*overrides)
    assert run.shown_settings() == run.to_settings()


@pytest.mark.parametrize(
    ("variable", "overrides"),
    [
        ("FOR_JUDGE", (*JUDGE, f"{OF_JUDGE}.key_variable=FOR_JUDGE")),
        ("FOR_SERVER", ("eval.key_variable=FOR_SERVER",)),
        ("FOR_MCP", (*MCP, f"{OF_MCP}.url=http://127.0.0.1:9", f"{OF_MCP}.token_variable=FOR_MCP")),
        ("FOR_HEADER", (*MCP, f"{OF_MCP}.url=http://127.0.0.1:9", f"{OF_MCP}.header_variables.X-Shop=FOR_HEADER")),
        ("FOR_JOB", (*SLURM, "backend.secrets.FOR_JOB=/run/secret")),
        ("FOR_REQUEST", (*SLURM, "backend.plain_secrets=[FOR_REQUEST]")),
    ],
)
def test_every_variable_that_a_run_names_is_redacted(monkeypatch, variable, overrides):
    monkeypatch.setenv(variable, "named-by-the-run")
    runs.compose(*overrides)
    assert redact("No, named-by-the-run.") == f"No, <{variable}>."


def test_sbatch_does_not_get_a_judges_key_whatever_its_name(monkeypatch):
    monkeypatch.setenv("GRADER", "named-by-the-run")
    runs.compose(*JUDGE, f"{OF_JUDGE}.key_variable=GRADER")
    assert "GRADER" not in request.environment([])


@pytest.mark.parametrize("spell", [lambda key: json.dumps(key)[1:-1], quote, lambda key: key[:-4]])
def test_a_key_is_redacted_also_when_it_is_escaped_or_cut_short(monkeypatch, spell):
    monkeypatch.setenv("SHOP_API_KEY", 'a+b="c"-0123456789')
    assert redact("No, " + spell('a+b="c"-0123456789')) == "No, <SHOP_API_KEY>"


def test_a_password_is_redacted_without_its_address_and_other_addresses_stay(monkeypatch):
    monkeypatch.setenv("SHOP_DATABASE", "postgresql://shop:open-sesame@db/shop")
    runs.compose(*SLURM, "backend.plain_secrets=[SHOP_DATABASE]")
    assert redact("open-sesame at postgresql://shelf") == "<SHOP_DATABASE> at postgresql://shelf"
