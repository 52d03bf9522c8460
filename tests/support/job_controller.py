"""Does for one TrainJob what Trainer, JobSet, the Job controller and the kubelets do with its runtime.

Unless the runtime says otherwise, a container that fails restarts in its pod, at once here, and the job fails after six
restarts. A failed job's running pods are deleted. A pod that is lost or evicted is replaced under another name.
"""

import base64
import itertools
import signal
from dataclasses import dataclass

from tests.support.kubernetes import free_port
from tests.support.runs import wait_until
from tests.support.sandbox import Container, hosts_file
from tests.support.trainer_webhook import pod_templates

BACKOFF_LIMIT = 6


@dataclass
class Pod:
    name: str
    index: int
    mounts: dict
    container: Container = None
    restarts: int = 0
    lines_logged: int = 0
    phase: str = "Running"


class JobController:
    """Runs the stored job's own command, variables and volumes, as a user that the image does not know."""

    def __init__(self, cluster, job):
        self._cluster, self._job, self._trainer = cluster, job, job["spec"]["trainer"]
        ((_, template),) = pod_templates(job["spec"])
        self._patch, self._port, self._numbers = template["spec"], free_port(), itertools.count()
        self.containers = []
        self._policy = cluster.job_spec(job).get("podFailurePolicy")
        cluster.admit_pods(job)
        self._hosts = hosts_file(cluster.folder, *(f"pod-{index}" for index in range(self._trainer["numNodes"])))
        self.pods = [self._create(index) for index in range(self._trainer["numNodes"])]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for container in self.containers:
            container.kill()

    @property
    def output(self):
        return "\n".join(container.output for container in self.containers)

    @property
    def outcome(self):
        """As `kubectl get trainjob` shows it."""
        (job,) = self._cluster.list("trainjobs")
        return job["status"]["conditions"][0]["type"]

    def until(self, condition):
        def holds():
            has_ended = self._reconcile()
            assert condition() or not has_ended, self.output[-6000:]
            return condition()

        wait_until(holds, seconds=400)

    def finish(self):
        wait_until(self._reconcile, seconds=400)

    def lose_node(self, index):
        """The pod stays in the API as running, and its log cannot be read."""
        self.pods[index].container.kill()
        del self._cluster.server.logs[self.pods[index].name]
        self.pods[index] = self._create(index)

    def evict(self, index):
        self.pods[index].container.signal(signal.SIGTERM)
        self._delete(self.pods[index])
        self.pods[index] = self._create(index)

    def _reconcile(self):
        """Returns whether the job has ended."""
        running = [pod for pod in self.pods if pod.phase == "Running"]
        for pod in running:
            status = None if pod.container.process.poll() is None else pod.container.wait()
            lines = pod.container.lines[pod.lines_logged :]
            self._cluster.log(pod.name, lines)
            pod.lines_logged += len(lines)
            if status == 0:
                self._end(pod, "Succeeded", status)
            elif status and self._policy:
                assert self._fails_the_job(status), f"the pod would be replaced after status {status}"
                self._end(pod, "Failed", status)
            elif status:
                self._restart(pod)
        phases = {pod.phase for pod in self.pods}
        if "Failed" in phases or sum(pod.restarts for pod in running) >= BACKOFF_LIMIT:
            for pod in running:
                if pod.phase == "Running":
                    self._delete(pod)
            self._cluster.end(self._job, "Failed", "jobset failed due to one or more job failures")
            return True
        if phases == {"Succeeded"}:
            self._cluster.end(self._job, "Complete")
        return phases == {"Succeeded"}

    def _fails_the_job(self, status):
        rules = [rule["onExitCodes"] for rule in self._policy["rules"] if rule["action"] == "FailJob"]
        return any((status in rule["values"]) == (rule["operator"] == "In") for rule in rules)

    def _end(self, pod, phase, status):
        """A container that is killed here stands for one that has run out of memory."""
        pod.phase = phase
        ending = {"exitCode": status, "reason": {0: "Completed", 137: "OOMKilled"}.get(status, "Error")}
        containers = [{"name": "node", "restartCount": pod.restarts, "state": {"terminated": ending}}]
        path = f"{self._cluster.core}/pods/{pod.name}"
        self._cluster.server.set_status(path, {"phase": phase, "containerStatuses": containers})

    def _create(self, index):
        name = self._cluster.add_pod(self._job, f"{index}-{next(self._numbers)}", [], phase="Running")
        pod = Pod(name, index, self._mounts(name) | self._hosts)
        self._start(pod)
        return pod

    def _delete(self, pod):
        self._cluster.server.call("DELETE", f"{self._cluster.core}/pods/{pod.name}?gracePeriodSeconds=0")

    def _restart(self, pod):
        """The kubelet keeps the log of one earlier container."""
        server = self._cluster.server
        server.logs[f"{pod.name}/previous"], server.logs[pod.name] = server.logs[pod.name], []
        pod.restarts, pod.lines_logged = pod.restarts + 1, 0
        container = {"name": "node", "restartCount": pod.restarts}
        server.set_status(f"{self._cluster.core}/pods/{pod.name}", {"containerStatuses": [container]})
        self._start(pod)

    def _start(self, pod):
        variables = {entry["name"]: self._value(entry) for entry in self._trainer["env"]}
        variables |= {"PET_NNODES": self._trainer["numNodes"], "PET_NPROC_PER_NODE": self._trainer["numProcPerNode"]}
        variables |= {"PET_MASTER_ADDR": "pod-0", "PET_MASTER_PORT": self._port, "PET_NODE_RANK": pod.index}
        variables = {name: str(value) for name, value in variables.items()}
        pod.container = Container(self._trainer["command"], variables, pod.mounts, f"pod-{pod.index}", user=54321)
        self.containers.append(pod.container)

    def _value(self, entry):
        if "value" in entry:
            return entry["value"].replace("$$", "$")
        reference = entry["valueFrom"]["secretKeyRef"]
        secret = self._cluster.server.call("GET", f"{self._cluster.core}/secrets/{reference['name']}")
        return base64.b64decode(secret["data"][reference["key"]]).decode()

    def _mounts(self, pod):
        cluster, folders = self._cluster, {}
        for volume in self._patch["volumes"]:
            own = cluster.folder / pod / volume["name"]
            own.mkdir(parents=True)
            folders[volume["name"]] = cluster.pvc if "persistentVolumeClaim" in volume else own
            if "configMap" in volume:
                stored = cluster.server.call("GET", f"{cluster.core}/configmaps/{volume['configMap']['name']}")
                for name, content in stored["binaryData"].items():
                    (own / name).write_bytes(base64.b64decode(content))
        return {mount["mountPath"]: folders[mount["name"]] for mount in self._patch["containers"][0]["volumeMounts"]}


def run_job(cluster):
    """Runs the namespace's one TrainJob to its end."""
    with JobController(cluster, *cluster.list("trainjobs")) as controller:
        controller.finish()
    return controller
