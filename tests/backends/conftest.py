import functools
import importlib.metadata
import itertools
import logging
import os
import sys
import urllib.request

import jsonschema
import pytest
from botocore.loaders import create_loader

from tests.support import runs
from tests.support.aws import Aws
from tests.support.kubernetes import ApiServer, Namespace

_numbers = itertools.count()
_shared_loader = functools.cache(create_loader)
_packages = functools.cache(lambda path, scan=importlib.metadata.packages_distributions: scan())


def validate_without_checking_the_schema(instance, schema):
    jsonschema.validators.validator_for(schema)(schema).validate(instance)


@pytest.fixture(autouse=True)
def quick_launches(monkeypatch):
    """Most of a launch's time would go into repeating these, with the same result each time."""
    monkeypatch.setattr("botocore.session.create_loader", _shared_loader)
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: _packages(tuple(sys.path)))
    # The SageMaker SDK checks its own schema whenever it reads a value from its config.
    monkeypatch.setattr("jsonschema.validate", validate_without_checking_the_schema)


@pytest.fixture(autouse=True)
def no_accounts(monkeypatch, tmp_path):
    """The person who runs the tests may be logged in to real services."""
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in list(os.environ):
        if name.startswith(("AWS_", "KUBERNETES_", "SAGEMAKER_")) and not name.endswith(("_FILE", "_DISABLED")):
            monkeypatch.delenv(name)
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE", raising=False)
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
