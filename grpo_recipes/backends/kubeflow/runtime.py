"""The job's own copy of its runtime, under which a failure fails the job at once.

The stock runtimes restart a failed container six times and then delete its pod with the log. A TrainJob cannot patch
the fields that decide this.
"""

import copy
import sys

from grpo_recipes.backends.kubeflow.cluster import TRAINER_API, Cluster, Refusal, call, call_unless
from grpo_recipes.backends.kubeflow.manifest import LABELS, Manifest
from grpo_recipes.backends.kubeflow.settings import KubeflowSettings

KIND, PLURAL = "TrainingRuntime", "trainingruntimes"
_FAILURE_POLICY = {
    "rules": [
        # A pod that was evicted, preempted or lost with its node is replaced.
        {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        # So is one that was told to end (143), or whose node has rebooted (255).
        {"action": "FailJob", "onExitCodes": {"containerName": "node", "operator": "NotIn", "values": [143, 255]}},
    ]
}


def plan_copy(cluster: Cluster, settings: KubeflowSettings, trial_name: str) -> Manifest | None:
    """The copy, without its name. None if the runtime has a failure policy, or if the cluster refuses a copy."""
    try:
        runtime = _failing_at_once(_read(cluster, settings))
        if runtime:
            create(cluster, runtime, trial_name, dry_run="All")
        return runtime
    except Refusal as refusal:
        print(
            f"Warning: the launch cannot copy the runtime ({refusal.said}). If the job fails, one pod will keep its "
            "GPUs for five more minutes, and then be deleted with its log. Ask for the permission to create "
            "trainingruntimes, or for a runtime with a podFailurePolicy. docs/remote-jobs.md has both.",
            file=sys.stderr,
        )
        return None


def create(cluster: Cluster, runtime: Manifest, name: str, dry_run: str | None = None) -> None:
    named = runtime | {"metadata": runtime["metadata"] | {"name": name}}
    place = (*TRAINER_API, cluster.namespace, PLURAL)
    call_unless(409, cluster.custom.create_namespaced_custom_object, *place, named, dry_run=dry_run)


def _read(cluster: Cluster, settings: KubeflowSettings) -> Manifest:
    custom = cluster.custom
    if settings.runtime_kind == KIND:
        return call(custom.get_namespaced_custom_object, *TRAINER_API, cluster.namespace, PLURAL, settings.runtime)
    return call(custom.get_cluster_custom_object, *TRAINER_API, f"cluster{PLURAL}", settings.runtime)


def _failing_at_once(runtime: Manifest) -> Manifest | None:
    spec = copy.deepcopy(runtime["spec"])
    jobs = {job["name"]: job["template"]["spec"] for job in spec["template"]["spec"]["replicatedJobs"]}
    if "node" not in jobs or "podFailurePolicy" in jobs["node"]:
        return None
    node = jobs["node"]
    node |= {"podFailurePolicy": _FAILURE_POLICY, "podReplacementPolicy": "Failed"}
    node["template"]["spec"]["restartPolicy"] = "Never"
    # With the other labels, a tool such as Argo CD would take the copy for its own, and prune it.
    labels = runtime["metadata"].get("labels", {})
    trainers = {name: value for name, value in labels.items() if name.startswith(TRAINER_API[0])}
    return {"apiVersion": runtime["apiVersion"], "kind": KIND, "metadata": {"labels": trainers | LABELS}, "spec": spec}
