"""A planted key and a planted customer are in nothing that leaves the machine."""

import base64
import itertools
import json

import pytest

from grpo_recipes.store.folder import RunFolder
from tests.backends.test_sagemaker_submit import DETACHED, uploads
from tests.export.test_push import hub  # noqa: F401
from tests.support import chat_server, runs
from tests.support.conf.toy_shop import CARD, EMAIL, PHONE
from tests.support.wandb_server import KEY as WANDB_KEY
from tests.support.wandb_server import WandbServer, isolate

pytestmark = pytest.mark.slow
KEY = "planted-for-the-judge"
CUSTOMER = (EMAIL, PHONE, CARD)


def planted_in(text, planted=(KEY, WANDB_KEY, *CUSTOMER)):
    return [each for each in planted if each in text]


def text_of(folder):
    return b"\n".join(runs.file_contents(folder).values()).decode(errors="replace")


@pytest.fixture
def shop(toy, monkeypatch):
    """Its judge's key is in a variable whose name says nothing, and the judge echoes it for some requests."""
    monkeypatch.setenv("GRADER", KEY)
    with chat_server.serving(lambda request: {"content": '{"score": 5}'}) as judge:
        term = {"_target_": "grpo_recipes.rewards.llm_judge.LlmJudge", "endpoint": judge.url, "model": "small"}
        term |= {"key_variable": "GRADER", "rubric": f"'Be kind to {EMAIL}'", "slow": "true"}
        settings = [
            *toy,
            "dataset._target_=toy_shop.examples",
            "trainer.max_steps=2",
            "eval.size=4",
            "reward.retries=0",
        ]
        yield judge, settings + [f"reward.terms.judge.{name}={value}" for name, value in term.items()]


def test_wandb_the_pages_the_export_and_the_push_hold_neither(shop, cli, hub, tmp_path, tiny_model, monkeypatch):  # noqa: F811
    (judge, settings), folder, service = shop, RunFolder(tmp_path / "run"), WandbServer()
    isolate(monkeypatch, tmp_path)
    monkeypatch.setenv("WANDB_BASE_URL", service.url)
    monkeypatch.setenv("WANDB_API_KEY", WANDB_KEY)
    asked, grade = itertools.count(), judge.answer
    judge.answer = lambda request: 500 if folder.state.exists() and next(asked) % 4 == 3 else grade(request)
    terminal = cli(*settings, "wandb.log_model=true", "trainer.log_completions=true")

    assert judge.keys == {f"Bearer {KEY}"}
    assert "Bearer <GRADER>" in text_of(folder.path)
    assert not planted_in(terminal + text_of(folder.path), [KEY, WANDB_KEY])
    assert planted_in(folder.samples.read_text()) == list(CUSTOMER)

    assert "test/after/accuracy" in service.traffic
    assert not planted_in(service.traffic)

    cli("compare", folder.path, f"out={tmp_path}/compare.html")
    assert "[e-mail 1] [phone 1] , [card 1]" in folder.report.read_text()
    assert not planted_in(folder.report.read_text() + (tmp_path / "compare.html").read_text())

    cli("export", folder.path, tmp_path / "merged", "stage=grpo")
    assert not planted_in(text_of(tmp_path / "merged"), [KEY, *CUSTOMER, judge.url, str(tmp_path), str(tiny_model)])

    bodies = record_commits(monkeypatch)
    cli("export", folder.path, tmp_path / "adapter", "stage=grpo", "merge=false", "push=me/toy")
    assert "adapter_config.json" in hub["files"]
    assert not planted_in("".join(bodies), [KEY, *CUSTOMER, judge.url, str(tmp_path), str(tiny_model)])


def record_commits(monkeypatch):
    """The content of each file that the Hub's client commits."""
    from huggingface_hub import HfApi

    contents, commit = [], HfApi.create_commit

    def recording(self, *arguments, operations, **options):
        contents.extend(base64.b64decode(each.b64content()).decode(errors="replace") for each in operations)
        return commit(self, *arguments, operations=operations, **options)

    monkeypatch.setattr(HfApi, "create_commit", recording)
    return contents


def test_a_job_gets_the_rows_in_its_payload_and_nothing_planted_in_its_request(shop, aws, cli):
    aws.client("secretsmanager").create_secret(Name="grader", SecretString=KEY)
    cli(*shop[1], *DETACHED, "backend.secrets.GRADER=grader")
    assert not planted_in(json.dumps(aws.jobs))
    assert planted_in("".join(uploads(aws).values())) == list(CUSTOMER)


@pytest.mark.parametrize(
    "backend",
    [
        ("backend=slurm", "backend.secrets.GRADER=/run/grader"),
        ("backend=slurm", "backend.plain_secrets=[GRADER]"),
        ("backend=ray", "backend.storage=/shared", "backend.secrets.GRADER=/run/grader"),
        ("backend=kubeflow", "backend.secrets.GRADER=grader"),
    ],
)
def test_the_other_services_requests_and_the_slurm_script_hold_neither(shop, cli, backend):
    assert not planted_in(cli(*shop[1], *backend, "backend.dry_run=true"))
