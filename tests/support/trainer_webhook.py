"""The rules of Kubeflow Trainer's validating webhook for a TrainJob, as in its releases 2.1.0, 2.2.1 and 2.3.0.

They are in pkg/runtime/core and in the `Validate` of the plugins jobset and torch. The other plugins judge only
runtimes of their own kind.
"""

import json
import re

from tests.support.proxy import QuietHandler

LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DOMAIN_PREFIXED_PATH = rf"{LABEL}(\.{LABEL})*/[A-Za-z0-9/\-._~%!$&'()*+,;=:]+"
RESERVED_CONTAINERS = ("dataset-initializer", "model-initializer", "node")
RESERVED_VARIABLES = {"PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"}


def pod_templates(spec):
    """The patches of either form, each with the name of the replicated job that it is for."""
    for override in spec.get("podTemplateOverrides", ()):
        yield from ((target["name"], override) for target in override["targetJobs"])
    for patch in spec.get("runtimePatches", ()):
        for job in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]:
            yield job["name"], job["template"]["spec"]["template"]


def violations(spec, old, runtime):
    if not runtime:
        yield "the runtime must be created before the TrainJob"
        return
    pods = {
        job["name"]: job["template"]["spec"]["template"]["spec"]
        for job in runtime["template"]["spec"]["replicatedJobs"]
    }
    known = {job: {c["name"] for c in pod["containers"] + pod.get("initContainers", [])} for job, pod in pods.items()}
    for kind in spec.get("initializer", ()):
        if (name := f"{kind}-initializer") not in known.get(name, ()):
            yield f"the runtime has no job and container {name}"
    for field in ("podTemplateOverrides", "runtimePatches"):
        if old and old.get(field) != spec.get(field) and not spec.get("suspend"):
            yield f"{field} can change only while the TrainJob is suspended"
    for patch in spec.get("runtimePatches", ()):
        if not re.fullmatch(DOMAIN_PREFIXED_PATH, patch["manager"]):
            yield f"the manager {patch['manager']} is not a domain-prefixed path"
    for job, template in pod_templates(spec):
        if job not in known:
            yield f"the runtime has no job {job}"
        for container in template["spec"].get("containers", []) + template["spec"].get("initContainers", []):
            if container["name"] not in known.get(job, ()):
                yield f"the runtime's job {job} has no container {container['name']}"
            elif container.get("env") and container["name"] in RESERVED_CONTAINERS:
                yield f"a patch may not set the variables of {container['name']}"
    trainer = spec.get("trainer", {})
    if isinstance(count := trainer.get("numProcPerNode"), str) and count not in ("auto", "cpu", "gpu"):
        yield "numProcPerNode must be an integer, auto, cpu or gpu"
    if reserved := RESERVED_VARIABLES & {entry["name"] for entry in trainer.get("env", ())}:
        yield f"reserved variables are set: {reserved}"


def handler(find_runtime):
    class Webhook(QuietHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            job, old = request["object"], request["oldObject"]
            found = list(violations(job["spec"], old and old["spec"], find_runtime(job)))
            review["response"] = {"uid": request["uid"], "allowed": not found}
            review["response"]["status"] = {"code": 403, "message": "; ".join(found)}
            self.answer(200, json.dumps(review).encode(), {"Content-Type": "application/json"})

    return Webhook


def configuration(url, certificates):
    rule = {"apiGroups": ["trainer.kubeflow.org"], "apiVersions": ["v1alpha1"], "resources": ["trainjobs"]}
    webhook = {
        "name": "validator.trainjob.trainer.kubeflow.org",
        "clientConfig": {"url": url, "caBundle": certificates},
        "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    }
    return {"metadata": {"name": "trainer"}, "webhooks": [webhook]}
