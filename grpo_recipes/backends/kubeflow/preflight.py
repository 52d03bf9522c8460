"""Asks the cluster about what a job refers to. Without this, a job that lacks one of them would wait for ever."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from grpo_recipes.backends.kubeflow.cluster import TRAINER_API, Cluster, Refusal
from grpo_recipes.backends.kubeflow.manifest import node_resources, secret_reference
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.core.hardware import GB

if TYPE_CHECKING:
    from grpo_recipes.backends.kubeflow.launcher import Kubeflow


def check_cluster(cluster: Cluster, settings: "Kubeflow", nodes: int, disk_bytes: float) -> None:
    if not _serves_train_jobs(cluster):
        raise InputError(
            "The cluster has no TrainJob CRD. Have Kubeflow Trainer 2.1 or later installed, or set backend.context."
        )
    problems: list[str] = []
    for check in (
        _runtime(cluster, settings),
        _claim(cluster, settings, nodes, disk_bytes),
        _secrets(cluster, settings),
        _quota(cluster, settings, nodes),
    ):
        try:
            problems.extend(check)
        except Refusal as refusal:
            # A person may be allowed to use a thing and not to read it.
            if refusal.status != 403:
                raise
    refuse(problems)


def _serves_train_jobs(cluster: Cluster) -> bool:
    try:
        served = json.loads(cluster.request("GET", f"/apis/{TRAINER_API}"))["resources"]
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return False
    return any(resource["name"] == "trainjobs" for resource in served)


def _runtime(cluster: Cluster, settings: "Kubeflow") -> Iterator[str]:
    plural = f"{settings.runtime_kind.lower()}s"
    if not cluster.find(plural, settings.runtime):
        names = ", ".join(item["metadata"]["name"] for item in cluster.items(plural)) or "none"
        yield (
            f"backend.runtime={settings.runtime}: no such {settings.runtime_kind} (there are: {names}). "
            "Name one of them, set backend.runtime_kind, or have Kubeflow's runtimes installed."
        )


def _claim(cluster: Cluster, settings: "Kubeflow", nodes: int, disk_bytes: float) -> Iterator[str]:
    from kubernetes.utils import parse_quantity

    claim = cluster.find("persistentvolumeclaims", settings.claim)
    if not claim:
        yield (
            f"backend.claim={settings.claim}: the namespace {cluster.namespace} has no such PersistentVolumeClaim. "
            "Create one with ReadWriteMany access, or set backend.claim or backend.namespace."
        )
    elif (nodes > 1 or settings.mount) and "ReadWriteMany" not in claim["spec"]["accessModes"]:
        yield f"backend.claim={settings.claim}: several pods will mount it. Use a claim with ReadWriteMany access."
    elif parse_quantity(size := claim["spec"]["resources"]["requests"]["storage"]) < disk_bytes:
        yield (
            f"backend.claim={settings.claim} holds {size}, and the checkpoints and the model need about "
            f"{disk_bytes / GB:.0f} GB. Enlarge it, lower trainer.save_total_limit, or add check.ignore=[disk]."
        )


def _secrets(cluster: Cluster, settings: "Kubeflow") -> Iterator[str]:
    for variable, secret in settings.secrets.items():
        name, key = secret_reference(variable, secret).values()
        if key not in ((cluster.find("secrets", name) or {}).get("data") or ()):
            yield (
                f"backend.secrets.{variable}: the namespace {cluster.namespace} has no such Secret with the key {key}. "
                "Create it, or write NAME/KEY for another key."
            )
    for name in settings.pull_secrets:
        if not cluster.find("secrets", name):
            yield f"backend.pull_secrets: the namespace {cluster.namespace} has no Secret {name}. Create it."


def _quota(cluster: Cluster, settings: "Kubeflow", nodes: int) -> Iterator[str]:
    from kubernetes.utils import parse_quantity

    needs = node_resources(settings)
    for quota in cluster.items("resourcequotas"):
        if quota["spec"].keys() & {"scopes", "scopeSelector"}:
            continue  # It may not apply to our pods.
        # A queue waits for room by itself.
        used = {} if settings.queue else quota.get("status", {}).get("used", {})
        for name, hard in quota["spec"].get("hard", {}).items():
            need = needs.get(name.removeprefix("requests.").removeprefix("limits."))
            if need and nodes * parse_quantity(need) > parse_quantity(hard) - parse_quantity(used.get(name, 0)):
                yield (
                    f"The quota {quota['metadata']['name']} allows {hard} of {name}, {used.get(name, 0)} are in use, "
                    f"and the job needs {nodes} × {need}. Ask for more, or lower backend.gpus, cpus or memory."
                )
