"""Builds the TrainJob and its ConfigMap."""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from grpo_recipes.backends.kubeflow.cluster import TRAINER_API
from grpo_recipes.backends.kubeflow.settings import KubeflowSettings
from grpo_recipes.core.hardware import Hardware
from grpo_recipes.store import events

Manifest = dict[str, Any]
PVC, SCRATCH = "/mnt/claim", "/mnt/scratch"
UNPACKED = f"{SCRATCH}/input"
# The field that changes a runtime's pods, by Trainer's release, newest first.
FORMS = {"2.3": "runtimePatches", "2.2": "runtimePatches", "2.1": "podTemplateOverrides"}
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_SENT, _ARCHIVE = "/mnt/sent", "input.tar.xz"
# The webhook takes only DOMAIN/PATH as the owner of a patch.
_MANAGER = "grpo-recipes.example/launcher"
# Istio's sidecar, which a Kubeflow profile adds, would stand between the ranks and keep a finished pod alive.
_POD_METADATA = {"labels": {"sidecar.istio.io/inject": "false"}}
LABELS = {"app.kubernetes.io/managed-by": "grpo-recipes"}
# The pod's user may have no name and no home, and may write nothing in the image.
_WRITABLE = {
    "HOME": f"{SCRATCH}/home",
    "USER": "grpo",
    "TMPDIR": SCRATCH,
    "HF_HOME": f"{PVC}/huggingface",
    "XDG_CACHE_HOME": f"{SCRATCH}/cache",
    "XDG_CONFIG_HOME": f"{SCRATCH}/config",
    "PIP_CACHE_DIR": f"{SCRATCH}/cache/pip",
    "TRITON_CACHE_DIR": f"{SCRATCH}/cache/triton",
    "TORCH_EXTENSIONS_DIR": f"{SCRATCH}/cache/torch_extensions",
    "TORCHINDUCTOR_CACHE_DIR": f"{SCRATCH}/cache/inductor",
    "WANDB_DIR": SCRATCH,
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass(frozen=True)
class Placement:
    """`inputs` is where the pods find the payload: on the PVC, or where they unpack the ConfigMap."""

    name: str
    namespace: str
    inputs: str
    release: str
    token: str


def train_job(
    settings: KubeflowSettings, hardware: Hardware, place: Placement, environment: dict[str, str]
) -> Manifest:
    # PyTorch's images ask for all of a node's GPUs, and get them where the pod requests none.
    devices = {} if settings.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    trainer = {
        "image": settings.image,
        "command": ["bash", "-c", _script(place)],
        "env": _variables(_WRITABLE | devices | environment, settings.secrets),
        "numNodes": hardware.nodes,
        "numProcPerNode": hardware.processes,
        "resourcesPerNode": {"requests": node_resources(settings), "limits": node_resources(settings)},
    }
    labels = LABELS | ({QUEUE_LABEL: settings.queue} if settings.queue else {})
    return {
        "apiVersion": "/".join(TRAINER_API),
        "kind": "TrainJob",
        "metadata": {"name": place.name, "namespace": place.namespace, "labels": labels},
        "spec": {
            "runtimeRef": {"name": settings.runtime, "kind": settings.runtime_kind},
            "trainer": _without_empty(trainer),
            FORMS[place.release]: [_patch(settings, place)],
        },
    }


def config_map(place: Placement, archive: str) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": place.name, "namespace": place.namespace, "labels": dict(LABELS)},
        "immutable": True,
        "binaryData": {_ARCHIVE: archive},
    }


def node_resources(settings: KubeflowSettings) -> dict[str, str]:
    gpus = {settings.gpu_resource: str(settings.gpus)} if settings.gpus else {}
    return {"cpu": settings.cpus, "memory": settings.memory, **gpus}


def secret_reference(variable: str, secret: str) -> dict[str, str]:
    name, _, key = secret.partition("/")
    return {"name": name, "key": key or variable}


def _script(place: Placement) -> str:
    code = f"{place.inputs}/code"
    steps = {"python3 -c 'import tomllib'": "the image has no python3 of 3.11 or later. Set backend.image."}
    if place.inputs == UNPACKED:
        steps[f"python3 -m tarfile -e {_SENT}/{_ARCHIVE} {UNPACKED}"] = "the pod cannot unpack its ConfigMap."
    else:
        steps[f"test -r {code}/run_pod.py"] = "the PVC lacks the files that were sent. Set backend.mount to its root."
    failure = f"{events.marker(place.token)}failure"
    lines = [
        f"{step} || {{ echo {failure} {shlex.quote(json.dumps({'reason': reason}))}; exit 1; }}"
        for step, reason in steps.items()
    ]
    return "\n".join([*lines, f"exec python3 {code}/run_pod.py bash {code}/start.sh bash {code}/pod.sh"])


def _variables(plain: dict[str, str], secrets: dict[str, str]) -> list[Manifest]:
    # Kubernetes expands $(NAME) in a value, and reads $$ as one $.
    return [
        *({"name": k, "value": v.replace("$", "$$")} for k, v in plain.items() if k not in secrets),
        *({"name": k, "valueFrom": {"secretKeyRef": secret_reference(k, v)}} for k, v in secrets.items()),
    ]


def _patch(settings: KubeflowSettings, place: Placement) -> Manifest:
    volumes: dict[str, tuple[str, Manifest]] = {
        "grpo-pvc": (PVC, {"persistentVolumeClaim": {"claimName": settings.claim}}),
        "grpo-scratch": (SCRATCH, {"emptyDir": {}}),
        # The default of 64 MB breaks NCCL.
        "grpo-shm": ("/dev/shm", {"emptyDir": {"medium": "Memory"}}),
    }
    if place.inputs == UNPACKED:
        volumes["grpo-sent"] = (_SENT, {"configMap": {"name": place.name}})
    mounts = [{"name": name, "mountPath": path} for name, (path, _) in volumes.items()]
    pod = _without_empty(
        {
            "containers": [{"name": "node", "volumeMounts": mounts}],
            "volumes": [{"name": name, **source} for name, (_, source) in volumes.items()],
            "nodeSelector": settings.node_selector,
            "tolerations": settings.tolerations,
            "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
            "serviceAccountName": settings.service_account,
        }
    )
    if place.release == "2.1":
        return {"targetJobs": [{"name": "node"}], "metadata": _POD_METADATA, "spec": pod}
    if place.release != "2.2":
        pod["terminationGracePeriodSeconds"] = settings.grace_seconds
    job = {"name": "node", "template": {"spec": {"template": {"metadata": _POD_METADATA, "spec": pod}}}}
    return {"manager": _MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}


def _without_empty(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value}
