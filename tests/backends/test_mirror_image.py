import base64
import json
import os
import subprocess
import tarfile

import pytest

from tests.support.kubernetes import free_port
from tests.support.needs import program
from tests.support.proxy import Proxy, json_reply
from tests.support.runs import wait_until


@pytest.fixture
def registry():
    address = f"127.0.0.1:{free_port()}"
    with subprocess.Popen(
        [program("crane"), "registry", "serve", "--address", address], stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: not subprocess.run(["crane", "catalog", address], capture_output=True).returncode)
            yield address
        finally:
            server.kill()


@pytest.mark.needs("crane")
def test_an_image_is_copied_once_with_no_password_on_a_command_line(aws, cli, registry, tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "layer.tar", "w") as layer:
        layer.add(__file__, "file")
    image = f"{registry}/public/image:1.0"
    subprocess.run(["crane", "append", "-f", tmp_path / "layer.tar", "-t", image], check=True, capture_output=True)
    token = aws.client("ecr").get_authorization_token()["authorizationData"][0]["authorizationToken"]
    ecr, challenge = Proxy(f"http://{registry}"), (401, b"", {"WWW-Authenticate": 'Basic realm="ecr"'})
    ecr.on(
        "", lambda request: request.forward() if request.headers.get("Authorization") == f"Basic {token}" else challenge
    )

    def on_loopback(request):
        status, body, _ = request.forward()
        return json_reply(
            json.loads(body.decode().replace("123456789012.dkr.ecr.eu-west-1.amazonaws.com", ecr.url[7:])), status
        )

    aws.on("Repositor", on_loopback)
    spy = tmp_path / "crane"
    spy.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/commands\nexec {program("crane")} "$@"\n')
    spy.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    assert "Copied." in cli("mirror-image", f"backend.image={image}")
    assert "up to date" in cli("mirror-image", "backend=sagemaker", f"backend.image={image}")
    assert len(ecr.sent("PUT /v2/grpo-recipes/127-0-0-1-")) == 1
    commands = (tmp_path / "commands").read_text()
    assert commands.count("copy") == 1
    assert token not in commands
    assert base64.b64decode(token).decode().partition(":")[2] not in commands
    assert "cannot be read" in cli("mirror-image", f"backend.image={registry}/absent:1", status=2)
    ecr.close()


def test_a_missing_crane_is_named(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "needs the program crane" in cli("mirror-image", "backend.image=public.ecr.aws/a/b:1", status=2)
