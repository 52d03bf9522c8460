"""Connects the Kubernetes client, retries its calls, and words the cluster's refusals."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from grpo_recipes.core.errors import InputError, ServiceError, first_line, missing_extra, refuse
from grpo_recipes.system.retries import retry

if TYPE_CHECKING:
    from kubernetes.client import ApiClient

Reply = TypeVar("Reply")
TRAINER_API = ("trainer.kubeflow.org", "v1alpha1")
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 15)
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_LOG_IN = "Log in with `oc login` or your cloud's command, or set KUBECONFIG or backend.context."


class Refusal(InputError):
    def __init__(self, status: int, said: str) -> None:
        advice = {401: _LOG_IN, 403: "Ask for the permission or the quota; docs/remote-jobs.md has the role."}
        # A webhook's objection to an object also comes as 403.
        fix = "Correct the settings." if "admission webhook" in said or status not in advice else advice[status]
        super().__init__(f"The cluster refuses: {said.rstrip('.')}. {fix}")
        self.status, self.said = status, said


class Cluster:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        refuse(missing_extra("kubernetes", "kubeflow", "backend=kubeflow"))
        from kubernetes.client import CoreV1Api, CustomObjectsApi

        client, self.context, own_namespace = _connect(context)
        self.core, self.custom = CoreV1Api(client), CustomObjectsApi(client)
        self.namespace = namespace or own_namespace
        # The first arguments of every call about a TrainJob.
        self.train_jobs = (*TRAINER_API, self.namespace, "trainjobs")


def call(method: Callable[..., Reply], *arguments: object, **options: object) -> Reply:
    """The client's own retries cover neither a write nor a reply that breaks off."""
    return retry(lambda: call_once(method, *arguments, **options), PAUSES, lambda e: isinstance(e, ServiceError))


def call_once(method: Callable[..., Reply], *arguments: object, **options: object) -> Reply:
    from kubernetes.client import ApiException
    from urllib3.exceptions import HTTPError

    try:
        return method(*arguments, _request_timeout=(10, 120), **options)
    except ApiException as error:
        trouble = _message(error.body or error.reason)
        if 0 < error.status < 500 and error.status != 429:
            raise Refusal(error.status, trouble) from None
    except (HTTPError, OSError) as error:
        trouble = first_line(error)
    raise ServiceError(f"The cluster did not answer, also after retries ({trouble}). Check the connection.")


def call_unless(status: int, method: Callable[..., Reply], *arguments: object, **options: object) -> Reply | None:
    """Returns None where the cluster refuses with this status, such as 404 for an object that is absent."""
    try:
        return call(method, *arguments, **options)
    except Refusal as refusal:
        if refusal.status != status:
            raise
        return None


def _connect(context: str | None) -> tuple["ApiClient", str | None, str]:
    import yaml
    from kubernetes import client, config

    file = os.environ.get("KUBECONFIG") or "~/.kube/config"
    settings = client.Configuration()
    settings.retries = 0
    has_file = any(Path(name).expanduser().is_file() for name in file.split(os.pathsep))
    try:
        if not has_file and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
            return client.ApiClient(settings), None, _POD_NAMESPACE.read_text().strip()
        config.load_kube_config(file, context, settings)
        contexts, current = config.list_kube_config_contexts(file)
    except (config.ConfigException, OSError, yaml.YAMLError) as error:
        raise InputError(f"No Kubernetes credentials were found ({first_line(error)}). {_LOG_IN}") from None
    chosen = next((entry for entry in contexts if entry["name"] == context), current)
    return client.ApiClient(settings), chosen["name"], chosen["context"].get("namespace", "default")


def _message(text: str) -> str:
    try:
        return json.loads(text)["message"]
    except (ValueError, KeyError, TypeError):
        return text.strip()[:300]
