"""A real API server, with stand-ins for what it lacks: the controller, its webhook and a kubelet."""

import base64
import datetime
import json
import re
import socket
import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.support.proxy import Proxy, QuietHandler, Request, serve
from tests.support.runs import wait_until
from tests.support.sandbox import ROOT, Container, hosts_file, program

TRAINER = "/apis/trainer.kubeflow.org/v1alpha1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FORMS = {"runtimePatches": "crd_trainjobs.yaml", "podTemplateOverrides": "crd_trainjobs_v2.1.yaml"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def documented(kind):
    """The tests run with exactly the role and the claim that the docs give."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubeflow.md").read_text(), re.DOTALL)
    return next(item for block in blocks for item in yaml.safe_load_all(block) if item["kind"] == kind)


class ApiServer:
    def __init__(self, folder, definitions):
        self._definitions, self.logs = definitions, {}
        etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        self.url = f"https://127.0.0.1:{port}"
        (folder / "tokens").write_text('admin,admin,1,"system:masters"\nperson,person,2\nstranger,stranger,3\n')
        subprocess.run([program("openssl"), "genrsa", "-out", folder / "key"], check=True, capture_output=True)
        commands = [
            f"{program('etcd')} --data-dir=etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
            f"--listen-peer-urls={peer} --unsafe-no-fsync",
            f"{program('kube-apiserver')} --etcd-servers={etcd} --secure-port={port} --bind-address=127.0.0.1 "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens "
            "--service-account-key-file=key --service-account-signing-key-file=key --service-account-issuer=tests "
            "--authorization-mode=RBAC --disable-admission-plugins=ServiceAccount,ResourceQuota "
            "--kubelet-preferred-address-types=InternalIP --service-cluster-ip-range=10.0.0.0/24",
        ]
        with (folder / "log").open("w") as log:
            self._processes = [subprocess.Popen(text.split(), cwd=folder, stdout=log, stderr=log) for text in commands]
        self._folder = folder

    def set_up(self):
        wait_until(lambda: self._status("GET", "/readyz") == 200, seconds=90)
        for name in ("clustertrainingruntimes", "trainingruntimes"):
            self.apply(CRDS, self._definition(f"crd_{name}.yaml"))
        wait_until(lambda: self._status("GET", f"{TRAINER}/clustertrainingruntimes") == 200)
        self.apply(f"{TRAINER}/clustertrainingruntimes", self._definition("torch_distributed.yaml"))
        self.apply("/apis/rbac.authorization.k8s.io/v1/clusterroles", documented("ClusterRole"))
        self.apply("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding("ClusterRole"))
        self._start_kubelet()

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def use_form(self, form):
        """Installs the TrainJob CRD that has this field, and waits until it is served."""
        self.apply(CRDS, self._definition(FORMS[form]))
        trial = {"apiVersion": TRAINER[6:], "kind": "TrainJob", "metadata": {"name": "trial"}}
        trial["spec"] = {"runtimeRef": {"name": "any"}, form: []}
        path = f"{TRAINER}/namespaces/default/trainjobs?dryRun=All&fieldValidation=Strict"
        wait_until(lambda: self._status("POST", path, trial) == 201)

    def remove_train_jobs(self):
        self.call("DELETE", f"{CRDS}/trainjobs.trainer.kubeflow.org")
        wait_until(lambda: self._status("GET", f"{CRDS}/trainjobs.trainer.kubeflow.org") == 404)
        wait_until(lambda: all(item["name"] != "trainjobs" for item in self.call("GET", TRAINER)["resources"]))

    def apply(self, collection, item):
        path = f"{collection}/{item['metadata']['name']}?fieldManager=tests&force=true"
        return self.call("PATCH", path, item, "application/apply-patch+yaml")

    def set_status(self, path, status):
        self.call("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")

    def call(self, *arguments):
        status, body, _ = self._send(*arguments)
        assert status < 300, body
        return json.loads(body)

    def _send(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": "Bearer admin", "Content-Type": content_type}
        return Request(method, path, headers, json.dumps(body).encode() if body else None, self.url).forward()

    def _status(self, *arguments):
        try:
            return self._send(*arguments)[0]
        except OSError:
            return None

    def _definition(self, name):
        return yaml.load((self._definitions / name).read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    def _start_kubelet(self):
        logs = self.logs

        class Kubelet(QuietHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                age = datetime.timedelta(seconds=int(parse_qs(url.query).get("sinceSeconds", [10**6])[0]))
                since = (datetime.datetime.now(datetime.UTC) - age).isoformat()
                lines = [line for line in logs[url.path.split("/")[3]] if line >= since]
                self.answer(200, "".join(lines).encode(), {})

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._folder / "apiserver.crt", self._folder / "apiserver.key")
        endpoint = {"kubeletEndpoint": {"Port": serve(Kubelet, tls).server_port}}
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": endpoint}
        self.call("POST", "/api/v1/nodes", {"metadata": {"name": "machine"}, "status": status})


def binding(kind):
    return {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": f"{kind}Binding",
        "metadata": {"name": "person"},
        "roleRef": {"kind": kind, "name": documented(kind)["metadata"]["name"]},
        "subjects": [{"kind": "User", "name": "person"}],
    }


def pod_patch(job):
    if "podTemplateOverrides" in job["spec"]:
        return job["spec"]["podTemplateOverrides"][0]["spec"]
    (replicated,) = job["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    return replicated["template"]["spec"]["template"]["spec"]


class Namespace(Proxy):
    """One test's part of the cluster, as the user `person` reaches it."""

    def __init__(self, server, name, folder):
        super().__init__(server.url)
        self.server, self.name, self.folder = server, name, folder
        self.core, self.trainer = f"/api/v1/namespaces/{name}", f"{TRAINER}/namespaces/{name}"
        self.claim, self.kubeconfig = folder / "claim", folder / "kubeconfig"
        self.claim.mkdir()
        server.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        server.apply(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{name}/roles", documented("Role"))
        server.apply(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{name}/rolebindings", binding("Role"))
        self.add("persistentvolumeclaims", documented("PersistentVolumeClaim"))
        self.log_in("person")

    def log_in(self, token):
        config = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u", "namespace": self.name}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url}}],
            "users": [{"name": "u", "user": {"token": token}}],
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def add(self, plural, item):
        return self.server.call("POST", f"{self.core}/{plural}", item)

    def list(self, plural):
        return self.server.call("GET", f"{self.trainer if plural == 'trainjobs' else self.core}/{plural}")["items"]

    def end(self, job, outcome, message=""):
        condition = {"type": outcome, "status": "True", "reason": "Tests", "message": message}
        conditions = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
        self.server.set_status(f"{self.trainer}/trainjobs/{job['metadata']['name']}", {"conditions": conditions})

    def add_pod(self, job, index, lines, **status):
        name = f"{job['metadata']['name']}-node-0-{index}"
        metadata = {"name": name, "labels": {"jobset.sigs.k8s.io/jobset-name": job["metadata"]["name"]}}
        spec = {"nodeName": "machine", "containers": [{"name": "node", "image": "image"}]}
        self.server.logs[name] = []
        self.log(name, lines)
        self.add("pods", {"metadata": metadata, "spec": spec})
        self.server.set_status(f"{self.core}/pods/{name}", status)
        return name

    def log(self, pod, lines):
        for line in lines:
            self.server.logs[pod].append(f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {line}\n")

    def run(self, job):
        """Runs the stored job's own command, variables and volumes as a user that the image does not know."""
        trainer = job["spec"]["trainer"]
        variables = {entry["name"]: self._value(entry) for entry in trainer["env"]}
        variables |= {"PET_NNODES": trainer["numNodes"], "PET_NPROC_PER_NODE": trainer["numProcPerNode"]}
        variables |= {"PET_MASTER_ADDR": "pod-0", "PET_MASTER_PORT": free_port()}
        hosts = hosts_file(self.folder, *(f"pod-{index}" for index in range(trainer["numNodes"])))
        pods = [
            Container(
                trainer["command"],
                {name: str(value) for name, value in (variables | {"PET_NODE_RANK": index}).items()},
                self._mounts(job, index) | hosts,
                hostname=f"pod-{index}",
                user=54321,
            )
            for index in range(trainer["numNodes"])
        ]
        for index, pod in enumerate(pods):
            assert pod.wait() == 0, pod.output[-6000:]
            self.add_pod(job, index, pod.lines)
        self.end(job, "Complete")

    def _value(self, entry):
        if "value" in entry:
            return entry["value"].replace("$$", "$")
        reference = entry["valueFrom"]["secretKeyRef"]
        secret = self.server.call("GET", f"{self.core}/secrets/{reference['name']}")
        return base64.b64decode(secret["data"][reference["key"]]).decode()

    def _mounts(self, job, index):
        patch, folders = pod_patch(job), {}
        for volume in patch["volumes"]:
            own = self.folder / job["metadata"]["name"] / str(index) / volume["name"]
            own.mkdir(parents=True)
            folders[volume["name"]] = self.claim if "persistentVolumeClaim" in volume else own
            if "configMap" in volume:
                stored = self.server.call("GET", f"{self.core}/configmaps/{volume['configMap']['name']}")
                for name, content in stored["binaryData"].items():
                    (own / name).write_bytes(base64.b64decode(content))
        return {mount["mountPath"]: folders[mount["name"]] for mount in patch["containers"][0]["volumeMounts"]}
