import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from grpo_recipes.backends.kubeflow.job import TrainJob
from tests.support import runs, tasks
from tests.support.aws import BUCKET
from tests.support.job_controller import JobController, run_job
from tests.support.kubernetes import FORMS
from tests.support.proxy import DROP, json_reply
from tests.support.sandbox import ROOT

DETACHED = ("backend=kubeflow", "backend.wait=false", "backend.poll_seconds=0.05")
TWO_NODES = (*DETACHED, "backend.gpus=0", *runs.ZERO3, "backend.processes=1", "backend.nodes=2")


@pytest.mark.forked_jobs
def test_from_a_workbench_all_travels_on_the_pvc_and_a_lost_node_resumes(cluster, cli, toy, folder, finished):
    cluster.server.use_release("2.1")
    cli(*toy, *TWO_NODES, f"backend.mount={cluster.pvc}", "backend.env.TOY_PAUSE=0.01", "backend.grace_seconds=5")
    assert not cluster.list("configmaps")
    with JobController(cluster, *cluster.list("trainjobs")) as job:
        job.until(lambda: '"checkpoint": 3' in job.output)
        job.lose_node(1)
        job.finish()
    assert "The model improved" in cli("fetch", folder.path)
    assert len(job.containers) == 3
    assert folder.read_state()["resumed_from_step"] >= 3
    runs.assert_same_run(folder, finished(*runs.ZERO3))


@pytest.mark.forked_jobs
def test_from_a_laptop_s3_carries_the_data_and_the_weights(cluster, aws, cli, toy, folder, finished):
    keys = [name for name in aws.environment if "ACCESS_KEY" in name]
    cluster.add("secrets", {"metadata": {"name": "s3"}, "stringData": {name: aws.environment[name] for name in keys}})
    storage = [f"backend.storage=s3://{BUCKET}/runs", f"backend.storage_endpoint={aws.url}"]
    cli(*toy, *TWO_NODES, *storage, *(f"backend.secrets.{name}=s3" for name in keys))
    (job,) = cluster.list("trainjobs")
    assert aws.environment["AWS_SECRET_ACCESS_KEY"] not in json.dumps(job)
    run_job(cluster)
    # Days later the job and its logs are gone.
    cluster.server.call("DELETE", f"{cluster.trainer}/trainjobs/{job['metadata']['name']}")
    cluster.server.call("DELETE", f"{cluster.core}/pods?gracePeriodSeconds=0")
    cli("fetch", folder.path)
    assert folder.read_state()["status"] == "finished"
    runs.assert_same_run(folder, finished(*runs.ZERO3))


def test_without_storage_large_data_loads_in_the_pod_and_results_come_through_the_log(cluster, cli, toy, folder):
    both_stages = ["method=sft_grpo", "sft.max_steps=2", "trainer.max_steps=2"]
    cli(*toy, *DETACHED, "backend.gpus=0", "dataset.padding=120000", "eval.size=3", *both_stages)
    assert (folder.data / "train.jsonl").stat().st_size > 2 * 2**20
    run_job(cluster)
    cli("fetch", folder.path, "weights=false")
    (on_pvc,) = cluster.pvc.glob("grpo-recipes/*/run")
    for file in folder.results:
        assert file.read_text() == (on_pvc / file.relative_to(folder.path)).read_text()
    assert f"{on_pvc.relative_to(cluster.pvc)}/model on the PVC" in cli("fetch", folder.path, status=2)


@pytest.mark.forked_jobs
def test_openshift_toucan_replays_on_red_hats_runtime(cluster, cli, tiny_models, shared_data, folder):
    cluster.server.use_release("2.1")
    image = "quay.io/opendatahub/odh-th06-cuda130-torch210-py312:odh-3.5-ea1"
    runtime = cluster.add_runtime("training-hub", lambda text: re.sub(r'pytorch/pytorch:[^"]+', image, text))
    recipe = ["experiment=openshift_toucan", *runtime, "backend.wait=false", f"backend.mount={cluster.pvc}"]
    recipe += [f"model.id={tiny_models['qwen3']}", f"dataset.path={shared_data}/toucan/rows.jsonl"]
    recipe += [f"output_dir={folder.path}", "dataset.train_size=4", "eval.size=2", "batch.prompts_per_step=2"]
    recipe += ["trainer.max_steps=2", "trainer.max_completion_length=16", "prompt.max_tokens=1900"]
    refusal = cli(*recipe, status=2)
    assert "needs 2.11 or 2.13" in refusal
    assert "backend.index_url" in refusal
    cli(*recipe, "rollout=transformers", "backend.gpus=0", "backend.index_url=https://index.example/simple")
    run_job(cluster)
    cli("fetch", folder.path)
    assert folder.read_state()["status"] == "finished"
    assert (folder.model / "adapter_config.json").exists()
    assert [("name_match_rate" in step) for step in folder.read_metrics()] == [True, True]


@pytest.mark.parametrize("release", FORMS)
def test_the_job_has_the_clusters_form_and_keeps_the_webhooks_rules(cluster, cli, toy, tmp_path, release):
    cluster.server.use_release(release)
    cluster.add_queue("research")
    for name in ("hub", "registry"):
        cluster.add("secrets", {"metadata": {"name": name}, "stringData": {"token": "a-token-for-tests"}})
    settings = [*toy, *DETACHED, f"output_dir={tmp_path}/9{'Long_name.' * 9}", "backend.gpus=4", "backend.nodes=2"]
    settings += ["backend.secrets.HF_TOKEN=hub/token", "backend.image=example/torch:1", "backend.queue=research"]
    settings += ["backend.pull_secrets=[registry]", "backend.node_selector.gpu=a100", "backend.env.TEXT='$(HOME)'"]
    settings += ["backend.tolerations=[{key:gpu,operator:Exists}]", f"backend.namespace={cluster.name}"]
    dry = cli(*settings, "backend.dry_run=true", f"backend.patch_form={FORMS[release]}")
    assert not cluster.requests
    cli(*settings)

    (job,), (config_map,) = cluster.list("trainjobs"), cluster.list("configmaps")
    name, trainer, template = job["metadata"]["name"], job["spec"]["trainer"], cluster.admit_pods(job)
    pod = template["spec"]
    assert FORMS[release] in job["spec"]
    assert len(name) <= 47
    assert pod.get("terminationGracePeriodSeconds") == (120 if release == "2.3" else None)
    assert template["metadata"]["labels"] == {"sidecar.istio.io/inject": "false"}
    variables = {entry.pop("name"): entry for entry in trainer["env"]}
    assert not any(variable.startswith(("PET_", "NVIDIA_")) for variable in variables)
    assert variables["HF_TOKEN"] == {"valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    assert variables["TEXT"] == {"value": "$$(HOME)"}
    assert (trainer["numNodes"], trainer["numProcPerNode"], trainer["image"]) == (2, 4, "example/torch:1")
    assert trainer["resourcesPerNode"]["limits"] == {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "4"}
    assert {"name": "grpo-shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert (pod["nodeSelector"], pod["imagePullSecrets"]) == ({"gpu": "a100"}, [{"name": "registry"}])
    assert pod["tolerations"] == [{"key": "gpu", "operator": "Exists"}]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    assert config_map["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    (runtime,) = cluster.list("trainingruntimes")
    assert runtime["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert job["spec"]["runtimeRef"]["name"] == runtime["metadata"]["name"]
    request = cluster.sent(f"POST {cluster.trainer}/trainjobs")[-1]
    assert "fieldValidation=Strict" in request.path
    # A dry run asks no cluster, and shows what the newest release with that form gets.
    dry = re.sub(r" +terminationGracePeriodSeconds: 120\n", "", dry) if release == "2.2" else dry
    shown = next(yaml.safe_load_all(dry.replace("<id>", name[-6:])))
    shown["spec"]["runtimeRef"] = {"name": name, "kind": "TrainingRuntime"}
    assert shown == request.json


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("backend.runtime=absent", "there are: torch-distributed"),
        ("backend.claim=absent", "no such PersistentVolumeClaim"),
        ("backend.secrets.HF_TOKEN=absent", "no such Secret with the key HF_TOKEN"),
        ("backend.pull_secrets=[absent]", "has no Secret absent"),
        ("backend.service_account=absent", "no such ServiceAccount"),
        ("backend.queue=absent", "no such LocalQueue"),
        ("backend.gpus=4", "allows 2 of requests.nvidia.com/gpu"),
        ("backend.env.PET_NNODES=2", "Kubeflow sets it"),
        ("backend.tolerations=[{keey:gpu}]", "unknown field .*keey"),
        ("backend.patch_form=podTemplateOverrides", "patch_form=auto"),
        ("backend.image=quay.io/modh/training:py312-cuda128-torch280", "has torch 2.8"),
        ("backend.memory=lots", "backend.memory"),
        ("backend.mount=/absent", "no such folder"),
        ("backend.context=absent", "No Kubernetes credentials"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_created(cluster, cli, toy, folder, override, message):
    cluster.add("resourcequotas", {"metadata": {"name": "gpus"}, "spec": {"hard": {"requests.nvidia.com/gpu": "2"}}})
    assert re.search(message, cli(*toy, *DETACHED, override, status=2))
    assert not (cluster.list("trainjobs") or cluster.list("configmaps") or folder.path.exists())


@pytest.mark.parametrize(("token", "message"), [("expired", "oc login"), ("stranger", 'create resource "trainjobs"')])
def test_a_bad_login_and_a_missing_permission_name_their_fix(cluster, cli, toy, token, message):
    cluster.log_in(token)
    assert message in cli(*toy, *DETACHED, status=2)


@pytest.mark.parametrize(("old", "new"), [('"torch"', '"mpi"'), ('"trainer"}', '"other"}'), ('"node"', '"worker"')])
def test_a_runtime_that_would_not_run_our_command_is_refused(cluster, cli, toy, old, new):
    cluster.add_runtime("suitable", str)
    unsuitable = cluster.add_runtime("unsuitable", lambda text: text.replace(old, new))
    assert "(there are: suitable)" in cli(*toy, *DETACHED, *unsuitable, status=2)


def test_the_runtimes_image_is_judged_unless_another_is_named(cluster, cli, toy):
    def with_image(image):
        return lambda text: re.sub(r'pytorch/pytorch:[^"]+', image, text)

    old = cluster.add_runtime("old", with_image("pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime"))
    assert "has torch 2.7, and a job needs 2.10" in cli(*toy, *DETACHED, *old, status=2)
    red_hat = "backend.image=quay.io/opendatahub/odh-th-torch-cuda-py312:odh-stable"
    output = cli(*toy, *DETACHED, *old, red_hat, status=2)
    assert "Set backend.index_url" in output
    assert "2.7" not in output


def test_the_webhooks_objection_is_not_taken_for_a_missing_permission(cluster, cli, toy, monkeypatch):
    monkeypatch.setattr("grpo_recipes.backends.kubeflow.manifest._MANAGER", "grpo-recipes")
    assert "not a domain-prefixed path. Correct the settings" in cli(*toy, *DETACHED, status=2)


def test_missing_credentials_name_their_fix(cli, toy):
    assert "No Kubernetes credentials" in cli(*toy, *DETACHED, status=2)


def test_a_missing_crd_names_its_fix(cluster, cli, toy):
    cluster.server.remove_train_jobs()
    assert "no TrainJob CRD" in cli(*toy, *DETACHED, status=2)


def test_a_pvc_that_is_too_small_is_refused(cluster, cli, toy):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ki"}}}
    cluster.add("persistentvolumeclaims", {"metadata": {"name": "small"}, "spec": spec})
    assert "holds 1Ki" in cli(*toy, *DETACHED, "backend.claim=small", status=2)
    assert "ReadWriteMany" in cli(*toy, *DETACHED, "backend.claim=small", "backend.nodes=2", status=2)


def test_local_files_that_exceed_a_config_map_are_refused(cluster, cli, toy, tmp_path):
    (tmp_path / "large").write_bytes(random.Random(0).randbytes(2**20))
    assert "backend.storage" in cli(*toy, *DETACHED, f"backend.files=[{tmp_path}/large]", status=2)
    assert not cluster.list("trainjobs")


def test_throttling_and_lost_replies_start_one_job(cluster, cli, toy):
    cluster.lose_reply(f"POST {cluster.core}/configmaps")
    for plural in ("trainjobs", "trainingruntimes"):
        cluster.on(f"POST {cluster.trainer}/{plural}", lambda request: request.forward() and DROP, times=1)
    cluster.on("dryRun", lambda request: request.forward())
    cluster.on("GET", json_reply({"message": "slow down"}, 429), times=2)
    cli(*toy, *DETACHED)
    assert "Still active" in cli(*toy, *DETACHED)
    assert len(cluster.sent(f"POST {cluster.trainer}/trainjobs")) == 3
    assert len(cluster.list("trainingruntimes")) == 1
    assert len(cluster.list("trainjobs")) == len(cluster.list("configmaps")) == 1


@pytest.mark.parametrize(("said", "status"), [("trainingRuntime must be created before the TrainJob", 0), ("no", 2)])
def test_a_job_waits_for_its_runtime_to_be_known_and_a_refused_one_leaves_nothing(cluster, cli, toy, said, status):
    cluster.on(f"POST {cluster.trainer}/trainjobs", json_reply({"message": said}, 403), times=1)
    cluster.on("dryRun", lambda request: request.forward())
    cli(*toy, *DETACHED, status=status)
    assert {len(cluster.list(kind)) for kind in ("trainjobs", "trainingruntimes", "configmaps")} == {int(status == 0)}


def test_a_runtime_with_the_documented_failure_policy_is_used_as_it_is(cluster, cli, toy):
    def with_policy(text):
        spec = json.loads(text)
        job = spec["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
        fields = yaml.safe_load(
            re.search(r"```yaml\n(podFail.*?)```", (ROOT / "docs/remote-jobs.md").read_text(), re.DOTALL)[1]
        )
        job["template"]["spec"] |= fields.pop("template")["spec"]
        job |= fields
        return json.dumps(spec)

    chosen = cluster.add_runtime("strict", with_policy)
    cli(*toy, *DETACHED, *chosen)
    (job,) = cluster.list("trainjobs")
    assert job["spec"]["runtimeRef"]["name"] == "strict"
    assert cluster.admit_pods(job)["spec"]["restartPolicy"] == "Never"


@pytest.fixture
def job(cluster, cli, toy):
    cli(*toy, *DETACHED, f"backend.mount={cluster.pvc}")
    return cluster.list("trainjobs")[0]


def test_each_log_line_of_each_pod_comes_once(cluster, job, folder):
    pods = [cluster.add_pod(job, index, [f"pod {index}"]) for index in range(2)]
    reader = TrainJob(folder.read_state()["job"])
    assert sorted(reader.new_lines()) == ["pod 0", "pod 1"]
    cluster.log(pods[1], ["again", "again"])
    assert (list(reader.new_lines()), list(reader.new_lines())) == (["again", "again"], [])


def test_a_lost_node_hides_no_other_log_and_does_not_hold_up_a_stop(cluster, job, folder):
    lost = cluster.add_pod(job, 0, [], phase="Running")
    del cluster.server.logs[lost]
    cluster.add_pod(job, 1, ["still here"])
    train_job = TrainJob(folder.read_state()["job"])
    assert list(train_job.new_lines()) == ["still here"]
    assert len(cluster.sent(f"{lost}/log")) == 1
    train_job.stop()
    cluster.server.call("DELETE", f"{cluster.core}/pods/{lost}?gracePeriodSeconds=1")
    runs.wait_until(lambda: train_job.state().stage == "stopped", seconds=30)
    assert len(cluster.list("pods")) == 2


def test_a_job_whose_pods_cannot_be_created_says_why(cluster, cli, job, folder):
    for number, name in enumerate([f"{job['metadata']['name']}-node-0", "another-job"]):
        about = {"kind": "Job", "name": name, "namespace": cluster.name}
        event = {"involvedObject": about, "type": "Warning", "reason": "FailedCreate", "message": f"violation {number}"}
        cluster.add("events", event | {"metadata": {"name": f"event-{number}"}})
    assert "FailedCreate: violation 0" in cli("status", folder.path)


def test_a_waiting_and_a_failed_pod_say_why(cluster, cli, job, folder):
    waiting = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient gpu"}
    cluster.add_pod(job, 0, [], conditions=[waiting])
    assert "Insufficient gpu" in cli("status", folder.path)
    killed = {"name": "node", "state": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
    cluster.add_pod(job, 1, ["the last words"], containerStatuses=[killed])
    cluster.end(job, "Failed", "jobset failed")
    output = cli("status", folder.path, status=1)
    assert "OOMKilled. Raise backend.memory" in output
    assert "  the last words" in output


def test_stop_suspends_the_job_and_waits_for_its_pods(cluster, cli, job, folder):
    pod = cluster.add_pod(job, 0, [], phase="Running")
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(cli, "stop", folder.path)
        runs.wait_until(lambda: folder.read_state()["phase"] == "stopping")
        assert cluster.list("trainjobs")[0]["spec"]["suspend"]
        assert not stopping.done()
        cluster.server.call("DELETE", f"{cluster.core}/pods/{pod}?gracePeriodSeconds=0")
        assert "Stopped: interrupted" in stopping.result()


def test_a_job_that_kueue_took_by_itself_waits_and_stop_deletes_it(cluster, cli, job, folder):
    queued = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "default"}}, "spec": {"suspend": True}}
    path = f"{cluster.trainer}/trainjobs/{job['metadata']['name']}"
    cluster.server.call("PATCH", path, queued, "application/merge-patch+json")
    assert "waiting in the queue default" in cli("status", folder.path)
    assert "Stopped" in cli("stop", folder.path)
    assert not cluster.list("trainjobs")


@pytest.mark.forked_jobs
def test_a_job_gets_its_databases_and_documents_and_runs_code_in_a_sandbox(
    cluster, cli, folder, tmp_path, sandbox_kinds
):
    settings = [f"model.id={tasks.write_speaker(tmp_path / 'model')}", f"output_dir={folder.path}", "dataset=mix"]
    for name in ("sql", "code"):
        settings += [f"dataset.parts.{name}=file", f"dataset.parts.{name}.path={tasks.write_rows(tmp_path, name, 3)}"]
    settings += ["reward=[sql,code]", "eval.size=0", "batch.prompts_per_step=6", "trainer.max_steps=1"]
    settings += ["trainer.max_completion_length=2", "check.ignore=[rewards]", "wandb.mode=offline"]
    # The job builds this tool before its first step, and fails without the documents.
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/note.txt").write_text("A note.")
    settings += ["tools=web_search", f"tools.use.web_search.documents={tmp_path}/notes"]
    cli(*settings, *DETACHED, "backend.gpus=0")
    run_job(cluster)
    cli("fetch", folder.path, "weights=false")
    (step,) = folder.read_metrics()
    assert step["rewards/sql_reward/mean"] > 0
    assert step["rewards/code_reward/mean"] > 0
    assert folder.report.exists()
    assert list(cluster.pvc.glob("grpo-recipes/*/run/wandb/offline-run-*/*.wandb"))
