import functools
import itertools
import logging
import os
import urllib.request

import pytest
from botocore.loaders import create_loader

from tests.support import runs
from tests.support.aws import Aws
from tests.support.kubernetes import ApiServer, Namespace

_numbers = itertools.count()
# Each session would parse the services' models again.
_shared_loader = functools.cache(create_loader)


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch, tmp_path):
    """The person who runs the tests may be logged in to real services."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in list(os.environ):
        if name.startswith(("AWS_", "KUBERNETES_", "SAGEMAKER_")) and not name.endswith(("_FILE", "_DISABLED")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE", raising=False)
    monkeypatch.setattr("botocore.session.create_loader", _shared_loader)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    monkeypatch.setattr("grpo_recipes.backends.kubeflow.cluster.PAUSES", (0.01,) * 3)


@pytest.fixture(scope="session")
def moto_url():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def aws(no_accounts, moto_url, monkeypatch):
    urllib.request.urlopen(f"{moto_url}/moto-api/reset", b"").close()
    service = Aws(moto_url)
    for name, value in service.environment.items():
        monkeypatch.setenv(name, value)
    yield service
    service.close()


@pytest.fixture(scope="session")
def api_server(shared_data, tmp_path_factory):
    server = ApiServer(tmp_path_factory.mktemp("cluster"), shared_data.parent / "kubeflow")
    try:
        server.set_up()
        yield server
    finally:
        server.close()


@pytest.fixture
def cluster(no_accounts, api_server, tmp_path, monkeypatch):
    api_server.use_release("2.3")
    namespace = Namespace(api_server, f"team-{next(_numbers)}", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(namespace.kubeconfig))
    yield namespace
    namespace.close()


@pytest.fixture
def folder(toy):
    return runs.compose(*toy).folder
