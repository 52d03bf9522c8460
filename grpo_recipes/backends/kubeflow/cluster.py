"""Talks to a Kubernetes API server, with retries, and words its refusals."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError, ServiceError, first_line, missing_extra, refuse

TRAINER_API = "trainer.kubeflow.org/v1alpha1"
PAUSES = (0.2, 0.5, 1, 2, 4, 8, 15)
PAGE_SIZE = 200
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_LOG_IN = "Log in with `oc login` or your cloud's command, or set KUBECONFIG or backend.context."


class Refusal(InputError):
    def __init__(self, status: int, said: str) -> None:
        advice = {401: _LOG_IN, 403: "Ask for the permission or the quota; docs/kubeflow.md has the role."}
        super().__init__(f"The cluster refuses: {said.rstrip('.')}. {advice.get(status, 'Correct the settings.')}")
        self.status, self.said = status, said


class Cluster:
    def __init__(self, context: str | None, namespace: str | None) -> None:
        refuse(missing_extra("kubernetes", "kubeflow", "backend=kubeflow"))
        self._client, self.context, own_namespace = _connect(context)
        self.namespace = namespace or own_namespace

    def path(self, plural: str, name: str = "") -> str:
        api = f"/apis/{TRAINER_API}" if "train" in plural else "/api/v1"
        scope = "" if plural.startswith("cluster") else f"/namespaces/{self.namespace}"
        return f"{api}{scope}/{plural}/{name}".rstrip("/")

    def find(self, plural: str, name: str) -> dict[str, Any] | None:
        try:
            return json.loads(self.request("GET", self.path(plural, name)))
        except Refusal as refusal:
            if refusal.status == 404:
                return None
            raise

    def items(self, plural: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            page = json.loads(self.request("GET", self.path(plural), limit=str(PAGE_SIZE), **query))
            yield from page["items"]
            if not (position := page["metadata"].get("continue")):
                return
            query["continue"] = position

    def create(self, plural: str, body: dict[str, Any], **query: str) -> dict[str, Any]:
        """Our names are unique, so an object that exists already is from a try whose reply was lost."""
        try:
            return json.loads(self.request("POST", self.path(plural), body, fieldValidation="Strict", **query))
        except Refusal as refusal:
            if refusal.status == 409 and (created := self.find(plural, body["metadata"]["name"])):
                return created
            raise

    def request(self, method: str, path: str, body: Any = None, **query: str) -> str:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        for pause in (*PAUSES, None):
            try:
                call = self._client.param_serialize(
                    method, path, None, list(query.items()), dict(headers), body, auth_settings=["BearerToken"]
                )
                reply = self._client.call_api(*call, _request_timeout=(10, 120))
                text = reply.read().decode(errors="replace")
            except (HTTPError, ApiException, OSError) as error:
                trouble = first_line(error)
            else:
                if reply.status < 300:
                    return text
                trouble = _message(text)
                if reply.status < 500 and reply.status != 429:
                    raise Refusal(reply.status, trouble)
            if pause:
                time.sleep(pause)
        raise ServiceError(f"The cluster did not answer, also after retries ({trouble}). Check the connection.")


def _connect(context: str | None) -> tuple[Any, str | None, str]:
    import yaml
    from kubernetes import client, config

    file, settings = os.environ.get("KUBECONFIG") or "~/.kube/config", client.Configuration()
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
