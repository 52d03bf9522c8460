"""A real API server, with stand-ins for what it lacks: Trainer's webhook and a kubelet's logs."""

import base64
import datetime
import functools
import json
import re
import socket
import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

import yaml

from tests.support import trainer_webhook
from tests.support.needs import program
from tests.support.proxy import Proxy, QuietHandler, Request, serve
from tests.support.runs import wait_until
from tests.support.sandbox import ROOT

TRAINER = "/apis/trainer.kubeflow.org/v1alpha1"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
KUEUE = "/apis/kueue.x-k8s.io/v1beta1"
FORMS = {"2.1": "podTemplateOverrides", "2.2": "runtimePatches", "2.3": "runtimePatches"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def documented(kind):
    """The tests run with exactly the role and the PVC that the docs give."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/remote-jobs.md").read_text(), re.DOTALL)
    return next(item for block in blocks for item in yaml.safe_load_all(block) if item.get("kind") == kind)


class ApiServer:
    def __init__(self, folder, definitions):
        self._definitions, self.logs, self._release = definitions, {}, None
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
        self.apply(CRDS, local_queues())
        wait_until(lambda: self._status("GET", f"{KUEUE}/localqueues") == 200)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._folder / "apiserver.crt", self._folder / "apiserver.key")
        self._start_kubelet(tls)
        self._start_webhook(tls)

    def close(self):
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def use_release(self, release):
        """Installs the TrainJob CRD of this release of Trainer, and waits until it and the webhook are in force."""
        if release == self._release:
            return
        definition = self._definition("crd_trainjobs_v2.1.yaml" if release == "2.1" else "crd_trainjobs.yaml")
        if release == "2.2":
            # Of the fields that we could send, this is the only one that 2.3 added.
            without_key(definition, "terminationGracePeriodSeconds")
        self.apply(CRDS, definition)
        pod = {"template": {"spec": {"template": {"spec": {"terminationGracePeriodSeconds": 1}}}}}
        patch = {
            "manager": "a/b",
            "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [pod | {"name": "node"}]}}},
        }
        trial = {"apiVersion": TRAINER[6:], "kind": "TrainJob", "metadata": {"name": "trial"}}
        trial["spec"] = {"runtimeRef": {"name": "absent"}, "runtimePatches": [patch]}
        path = f"{TRAINER}/namespaces/default/trainjobs?dryRun=All&fieldValidation=Strict"
        said = {"2.1": 'spec.runtimePatches\\"', "2.2": "terminationGracePeriodSeconds", "2.3": "must be created"}
        wait_until(lambda: said[release].encode() in self._send("POST", path, trial)[1])
        self._release = release

    def runtime_of(self, job):
        reference = job["spec"]["runtimeRef"]
        scope = "" if reference["kind"].startswith("Cluster") else f"/namespaces/{job['metadata']['namespace']}"
        path = f"{TRAINER}{scope}/{reference['kind'].lower()}s/{reference['name']}"
        return json.loads(self._send("GET", path)[1]).get("spec")

    def remove_train_jobs(self):
        self._release = None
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
        return json.loads(as_json(self._definitions / name))

    def _start_webhook(self, tls):
        url = f"https://127.0.0.1:{serve(trainer_webhook.handler(self.runtime_of), tls).server_port}"
        certificates = base64.b64encode((self._folder / "apiserver.crt").read_bytes()).decode()
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
        self.call("POST", path, trainer_webhook.configuration(url, certificates))

    def _start_kubelet(self, tls):
        logs = self.logs

        class Kubelet(QuietHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                age = datetime.timedelta(seconds=int(parse_qs(url.query).get("sinceSeconds", [10**6])[0]))
                since = (datetime.datetime.now(datetime.UTC) - age).isoformat()
                name = url.path.split("/")[3] + ("/previous" if "previous=true" in url.query else "")
                if name in logs:
                    self.answer(200, "".join(line for line in logs[name] if line >= since).encode(), {})
                else:
                    self.close_connection = True  # Its node is lost.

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


@functools.cache
def as_json(file):
    return json.dumps(yaml.load(file.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def without_key(tree, key):
    if isinstance(tree, dict):
        tree.pop(key, None)
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        without_key(branch, key)


def local_queues():
    """Kueue's kind, without its fields."""
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "kueue.x-k8s.io", "scope": "Namespaced", "names": {"kind": "LocalQueue", "plural": "localqueues"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "localqueues.kueue.x-k8s.io"},
        "spec": spec | {"versions": [version]},
    }


class Namespace(Proxy):
    """One test's part of the cluster, as the user `person` reaches it."""

    def __init__(self, server, name, folder):
        super().__init__(server.url)
        self.server, self.name, self.folder = server, name, folder
        self.core, self.trainer = f"/api/v1/namespaces/{name}", f"{TRAINER}/namespaces/{name}"
        self.pvc, self.kubeconfig = folder / "pvc", folder / "kubeconfig"
        self.pvc.mkdir()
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

    def add_queue(self, name):
        queue = {"apiVersion": KUEUE[6:], "kind": "LocalQueue", "metadata": {"name": name}}
        self.server.call("POST", f"{KUEUE}/namespaces/{self.name}/localqueues", queue)

    def add_runtime(self, name, change):
        """A copy of the stock runtime, with its text changed. Returns the overrides that choose it."""
        text = change(
            json.dumps(self.server.call("GET", f"{TRAINER}/clustertrainingruntimes/torch-distributed")["spec"])
        )
        runtime = {"apiVersion": TRAINER[6:], "kind": "TrainingRuntime", "metadata": {"name": name}}
        self.server.call("POST", f"{self.trainer}/trainingruntimes", runtime | {"spec": json.loads(text)})
        return f"backend.runtime={name}", "backend.runtime_kind=TrainingRuntime"

    def list(self, plural):
        return self.server.call("GET", f"{self.trainer if plural.startswith('train') else self.core}/{plural}")["items"]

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

    def job_spec(self, job):
        (node,) = self.server.runtime_of(job)["template"]["spec"]["replicatedJobs"]
        return node["template"]["spec"]

    def forbid_runtimes(self):
        """As Kubeflow's own role for the users of a namespace does."""
        role = documented("Role")
        role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["trainingruntimes"]]
        self.server.apply(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{self.name}/roles", role)
        question = {"namespace": self.name, "verb": "create", "group": "trainer.kubeflow.org"}
        review = {"spec": {"user": "person", "resourceAttributes": question | {"resource": "trainingruntimes"}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: not self.server.call("POST", path, review)["status"]["allowed"])

    def admit_pods(self, job):
        """Has the API server judge the Job that Trainer and JobSet would make, and returns its pods' template."""
        trainer, ((_, patch),) = job["spec"]["trainer"], trainer_webhook.pod_templates(job["spec"])
        container = {"image": trainer.get("image", "the-runtimes"), "resources": trainer["resourcesPerNode"]}
        container |= {"command": trainer["command"], "env": trainer["env"], **patch["spec"]["containers"][0]}
        given = self.job_spec(job)
        restarts = given["template"]["spec"].get("restartPolicy", "OnFailure")
        pod = patch["spec"] | {"containers": [container], "restartPolicy": restarts}
        template = {"metadata": patch.get("metadata", {}), "spec": pod}
        spec = given | {"completionMode": "Indexed", "completions": trainer["numNodes"], "template": template}
        name = f"{job['metadata']['name']}-node-0"
        # JobSet's webhook wants the longest name of a pod to be a DNS label.
        assert re.fullmatch(r"[a-z][-a-z0-9]{,62}", f"{name}-{trainer['numNodes'] - 1}-abcde")
        path = f"/apis/batch/v1/namespaces/{self.name}/jobs?dryRun=All&fieldValidation=Strict"
        self.server.call("POST", path, {"metadata": {"name": name}, "spec": spec})
        return template
