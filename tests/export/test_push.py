"""The real client against a server that, like the Hub, leaves a repository that exists as it is."""

import json

import pytest

from grpo_recipes import InputError
from grpo_recipes.core.errors import ServiceError
from grpo_recipes.export.hub import push_to_hub
from tests.support.proxy import QuietHandler, serve


@pytest.fixture
def hub(monkeypatch):
    """The repository me/toy: empty until it exists, and then with `private` and `files`."""
    repository = {}

    class Hub(QuietHandler):
        def do_GET(self):
            assert self.path == "/api/models/me/toy"
            siblings = [{"rfilename": name} for name in repository["files"]]
            self.reply(200, id="me/toy", private=repository["private"], siblings=siblings)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            if self.path == "/api/repos/create":
                if json.loads(body)["organization"] not in (None, "me"):
                    return self.reply(404, error="No such organization")
                if repository:
                    return self.reply(409, error="You already created this model repo", url=f"{url}/me/toy")
                repository.update(private=json.loads(body)["visibility"] == "private", files=set())
            elif "/preupload/" in self.path:
                files = json.loads(body)["files"]
                return self.reply(200, files=[f | {"uploadMode": "regular", "shouldIgnore": False} for f in files])
            elif self.path == "/api/models/me/toy/commit/main":
                lines = map(json.loads, body.splitlines())
                repository["files"] |= {line["value"]["path"] for line in lines if line["key"] == "file"}
            self.reply(200, url=f"{url}/me/toy", commitUrl=f"{url}/me/toy/commit/0", commitOid="0")

        def reply(self, status, **content):
            self.answer(status, json.dumps(content).encode(), {})

    url = f"http://127.0.0.1:{serve(Hub).server_port}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", "a-token-for-tests")
    return repository


@pytest.fixture
def exported(tmp_path):
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(("asked", "staying"), [([], {"training_fingerprints.txt"}), (["fingerprints=true"], set())])
def test_export_sends_the_model_to_a_new_private_repository(hub, finished, cli, tmp_path, asked, staying):
    assert "/me/toy (private)" in cli("export", finished().path, tmp_path / "model", "push=me/toy", *asked)
    files = {file.name for file in (tmp_path / "model").iterdir()}
    assert "training_fingerprints.txt" in files
    assert hub == {"private": True, "files": files - staying}


@pytest.mark.parametrize("asked", [False, True])
def test_a_gguf_export_has_the_fingerprints_only_if_asked(finished, cli, tmp_path, asked):
    (tmp_path / "convert_hf_to_gguf.py").write_text("import sys; open(sys.argv[3], 'w')")
    cli("export", finished().path, tmp_path / "model", "format=gguf", f"converter={tmp_path}", f"fingerprints={asked}")
    assert bool(list((tmp_path / "model").rglob("training_fingerprints.txt"))) == asked


@pytest.mark.parametrize("name", ["me/toy", "toy"])
def test_a_public_repository_gets_nothing_unless_that_is_asked_for(hub, exported, name):
    hub.update(private=False, files=set())
    with pytest.raises(InputError, match=r"is public.*private=false"):
        push_to_hub(exported, name, private=True)
    assert hub == {"private": False, "files": set()}
    assert push_to_hub(exported, name, private=False).endswith("/me/toy (public)")
    assert hub["files"] == {"config.json", "model.safetensors"}


def test_a_private_repository_stays_private_and_the_message_says_so(hub, exported):
    hub.update(private=True, files={"config.json", "notes.md"})
    assert push_to_hub(exported, "me/toy", private=False).endswith("(private)")
    assert hub == {"private": True, "files": {"config.json", "model.safetensors", "notes.md"}}


def test_a_model_is_not_mixed_with_one_of_another_kind(hub, exported):
    hub.update(private=True, files={"adapter_config.json"})
    with pytest.raises(InputError, match=r"adapter_config.json of another model"):
        push_to_hub(exported, "me/toy", private=True)
    assert hub["files"] == {"adapter_config.json"}


def test_a_failed_push_says_where_the_model_is(hub, exported):
    with pytest.raises(ServiceError, match=f"The model is in {exported}"):
        push_to_hub(exported, "nobody/toy", private=True)
