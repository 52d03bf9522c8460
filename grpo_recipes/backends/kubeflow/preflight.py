"""Asks the cluster about what a job refers to. Without this, a job that lacks one of them would wait for ever."""

from collections.abc import Iterator

from grpo_recipes.backends.kubeflow.cluster import TRAINER_API, Cluster, Refusal, call, call_unless
from grpo_recipes.backends.kubeflow.manifest import Manifest, node_resources, secret_reference
from grpo_recipes.backends.kubeflow.settings import KubeflowSettings
from grpo_recipes.backends.remote.known_images import image_problems, index_problems
from grpo_recipes.backends.remote.requirements import image_needs
from grpo_recipes.core.errors import InputError, refuse
from grpo_recipes.core.hardware import GB
from grpo_recipes.run.run import Run


def check_cluster(cluster: Cluster, settings: KubeflowSettings, run: Run, disk_bytes: float) -> None:
    served = call_unless(404, cluster.custom.get_api_resources, *TRAINER_API)
    if not served or all(resource.name != "trainjobs" for resource in served.resources):
        raise InputError(
            "The cluster has no TrainJob CRD. Have Kubeflow Trainer 2.1 or later installed, or set backend.context."
        )
    problems: list[str] = []
    for check in (
        _runtime(cluster, settings, run),
        _service_account(cluster, settings),
        _queue(cluster, settings),
        _pvc(cluster, settings, run.backend.nodes, disk_bytes),
        _secrets(cluster, settings),
        _quota(cluster, settings, run.backend.nodes),
    ):
        try:
            problems.extend(check)
        except Refusal as refusal:
            # A person may be allowed to use a thing and not to read it.
            if refusal.status != 403:
                raise
    refuse(problems)


def _runtime(cluster: Cluster, settings: KubeflowSettings, run: Run) -> Iterator[str]:
    if settings.runtime_kind == "TrainingRuntime":
        listed = call(cluster.custom.list_namespaced_custom_object, *TRAINER_API, cluster.namespace, "trainingruntimes")
    else:
        listed = call(cluster.custom.list_cluster_custom_object, *TRAINER_API, "clustertrainingruntimes")
    runtimes = {item["metadata"]["name"]: item["spec"] for item in listed["items"]}
    if settings.runtime not in runtimes:
        names = ", ".join(runtimes) or "none"
        yield (
            f"backend.runtime={settings.runtime}: no such {settings.runtime_kind} (there are: {names}). "
            "Name one of them, set backend.runtime_kind, or have Kubeflow's runtimes installed."
        )
        return
    container = _trainer_container(runtimes[settings.runtime])
    if not container:
        names = ", ".join(name for name, spec in runtimes.items() if _trainer_container(spec)) or "none"
        yield (
            f"backend.runtime={settings.runtime} is not made for torchrun. Name a runtime with mlPolicy.torch "
            f"whose trainer is the job and container `node` (there are: {names})."
        )
    else:
        image = settings.image or container.get("image", "")
        variables = [entry["name"] for entry in container.get("env", ())]
        yield from image_problems(image, image_needs(run, settings.requirements))
        yield from index_problems(image, [*variables, *settings.job_environment(reveal=False), *settings.secrets])


def _trainer_container(runtime: Manifest) -> Manifest | None:
    """The webhook also accepts a runtime for MPI, or an unlabelled one, where our command would not reach `node`."""
    if "torch" not in runtime.get("mlPolicy", {}):
        return None
    for job in runtime["template"]["spec"]["replicatedJobs"]:
        step = job["template"].get("metadata", {}).get("labels", {}).get("trainer.kubeflow.org/trainjob-ancestor-step")
        if (job["name"], step) == ("node", "trainer"):
            containers = job["template"]["spec"]["template"]["spec"]["containers"]
            return next((container for container in containers if container["name"] == "node"), None)
    return None


def _service_account(cluster: Cluster, settings: KubeflowSettings) -> Iterator[str]:
    name, namespace = settings.service_account, cluster.namespace
    if name and not call_unless(404, cluster.core.read_namespaced_service_account, name, namespace):
        yield f"backend.service_account={name}: the namespace {namespace} has no such ServiceAccount. Create it."


def _queue(cluster: Cluster, settings: KubeflowSettings) -> Iterator[str]:
    get = cluster.custom.get_namespaced_custom_object
    queue = (cluster.namespace, "localqueues", settings.queue)
    found = (call_unless(404, get, "kueue.x-k8s.io", version, *queue) for version in ("v1beta2", "v1beta1"))
    if settings.queue and not any(found):
        yield (
            f"backend.queue={settings.queue}: the namespace {cluster.namespace} has no such LocalQueue of Kueue. "
            "`kubectl get localqueues` lists them."
        )


def _pvc(cluster: Cluster, settings: KubeflowSettings, nodes: int, disk_bytes: float) -> Iterator[str]:
    from kubernetes.utils import parse_quantity

    pvc = call_unless(404, cluster.core.read_namespaced_persistent_volume_claim, settings.claim, cluster.namespace)
    if not pvc:
        yield (
            f"backend.claim={settings.claim}: the namespace {cluster.namespace} has no such PersistentVolumeClaim. "
            "Create one with ReadWriteMany access, or set backend.claim or backend.namespace."
        )
        return
    if (nodes > 1 or settings.mount) and "ReadWriteMany" not in pvc.spec.access_modes:
        yield f"backend.claim={settings.claim}: several pods will mount it. Use a PVC with ReadWriteMany access."
        return
    size = pvc.spec.resources.requests["storage"]
    if parse_quantity(size) < disk_bytes:
        yield (
            f"backend.claim={settings.claim} holds {size}, and the checkpoints and the model need about "
            f"{disk_bytes / GB:.0f} GB. Enlarge it, lower trainer.save_total_limit, or add check.ignore=[disk]."
        )


def _secrets(cluster: Cluster, settings: KubeflowSettings) -> Iterator[str]:
    for variable, secret in settings.secrets.items():
        name, key = secret_reference(variable, secret).values()
        found = call_unless(404, cluster.core.read_namespaced_secret, name, cluster.namespace)
        if not found or key not in (found.data or ()):
            yield (
                f"backend.secrets.{variable}: the namespace {cluster.namespace} has no such Secret with the key {key}. "
                "Create it, or write NAME/KEY for another key."
            )
    for name in settings.pull_secrets:
        if not call_unless(404, cluster.core.read_namespaced_secret, name, cluster.namespace):
            yield f"backend.pull_secrets: the namespace {cluster.namespace} has no Secret {name}. Create it."


def _quota(cluster: Cluster, settings: KubeflowSettings, nodes: int) -> Iterator[str]:
    from kubernetes.utils import parse_quantity

    needs = node_resources(settings)
    for quota in call(cluster.core.list_namespaced_resource_quota, cluster.namespace).items:
        if quota.spec.scopes or quota.spec.scope_selector:
            continue  # It may not apply to our pods.
        # A queue waits for room by itself.
        used = {} if settings.queue else quota.status.used or {}
        for name, hard in (quota.spec.hard or {}).items():
            need = needs.get(name.removeprefix("requests.").removeprefix("limits."))
            if need and nodes * parse_quantity(need) > parse_quantity(hard) - parse_quantity(used.get(name, 0)):
                yield (
                    f"The quota {quota.metadata.name} allows {hard} of {name}, {used.get(name, 0)} are in use, "
                    f"and the job needs {nodes} × {need}. Ask for more, or lower backend.gpus, cpus or memory."
                )
