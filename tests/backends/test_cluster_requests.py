"""What the backends for Ray and Slurm refuse and would send, which needs no cluster."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from grpo_recipes import InputError
from grpo_recipes.backends.ray import launcher
from grpo_recipes.backends.slurm import downloads, request
from tests.backends.test_images import SCRIPTS, write_wheel
from tests.support import runs
from tests.support.sandbox import ROOT

RAY = ("backend=ray", "backend.storage=/mnt/shared")


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["backend=ray"], "backend.storage must say where the checkpoints go"),
        ([*RAY, "backend.storage=s3://"], "backend.storage must say"),
        ([*RAY, "backend.address=ray://head:10001"], "write the URL of Ray's dashboard"),
        ([*RAY, "backend.plain_secrets=[HF_TOKEN]"], "Ray shows a job's request to all"),
        ([*RAY, "backend.secrets.HF_TOKEN=my-secret"], "write the whole path of a file"),
        ([*RAY, "backend.resources.GPU=2"], "Use backend.gpus"),
        ([*RAY, "backend.processes=2"], "a node has 1 GPUs"),
        ([*RAY, "backend.storage_endpoint=http://store"], "needs backend.storage=s3://"),
        ([*RAY, "backend.storage_endpoint=store:9000"], "it must be an address that begins with http://"),
        (["backend=slurm", "backend.memory=64Gi"], "it must be a whole number with a unit, such as 64G"),
        (["backend=slurm", "backend.gpu_type=a100:4"], "it must be a type alone"),
        (["backend=slurm", "backend.time=4h"], "write MINUTES, HOURS:MM:SS or DAYS-HOURS"),
        (["backend=slurm", "backend.time=14400"], "with quotes in YAML"),
        (["backend=slurm", "backend.time=4:00"], "leaves no time to train"),
        (["backend=slurm", "backend.sbatch.cpus_per_task=4"], "Use backend.cpus"),
        (["backend=slurm", "backend.sbatch.output=mine.log"], "backend.sbatch.output cannot be changed"),
        (["backend=slurm", "backend.sbatch.q=high"], "write sbatch's long option"),
        (["backend=slurm", "+trainer.model_init_kwargs.use_kernels=true"], "Set backend.offline=false"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_with_its_fix(cli, toy, overrides, said):
    assert said in cli(*toy, *overrides, "backend.dry_run=true", status=2)


def test_the_settings_of_the_slurm_page_become_sbatchs_options(cli, toy, folder, tmp_path, monkeypatch):
    page = (ROOT / "docs/remote-jobs.md").read_text()
    name, text = re.search(r"```yaml\n# (mine/\S+)\n(.*?)```", page, re.DOTALL).groups()
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(text)
    monkeypatch.setenv("WANDB_API_KEY", "open-sesame")
    monkeypatch.setattr(sys, "path", list(sys.path))
    more = ("backend.nodes=2", "backend.sbatch.mem_per_gpu=80G", "backend.plain_secrets=[WANDB_API_KEY]")
    output = cli(f"--config-dir={tmp_path}/mine", "backend=ours", *more, "backend.dry_run=true", toy[1])
    command, _, script = output.partition("# job.sh")
    options = set(shlex.split(command))
    assert {"--partition=gpu", "--account=my-lab", "--time=4:00:00", "--nodes=2", "--gres=gpu:a100:4"} < options
    assert {"--qos=normal", "--exclusive", "--mem-per-gpu=80G"} < options
    assert "--mem=64G" not in options
    assert "'module load cuda'" in script
    assert "PET_NPROC_PER_NODE=4" in script
    assert "open-sesame" not in output
    assert not folder.path.exists()


def test_sbatch_takes_a_unit_in_lower_case_a_python_at_home_and_its_own_way_to_ask_for_gpus(cli, toy, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    given = ("backend.memory=64g", "backend.python='~/env/bin/python'", "backend.sbatch.gpus_per_node=1")
    output = cli(*toy, "backend=slurm", *given, "backend.dry_run=true")
    assert "--mem=64g" in output
    assert "grpo_python=/home/me/env/bin/python" in output
    assert "--gpus-per-node=1" in output
    assert "--gres" not in output


def test_sbatch_gets_the_environment_without_secrets_or_an_outer_jobs_sizes(monkeypatch):
    kept = {"LOADEDMODULES": "cuda", "TOKENIZERS_PARALLELISM": "0", "SLURM_CONF": "/here", "WANDB_API_KEY": "named"}
    held = {"HF_TOKEN": "x", "https_proxy": "http://me:pass@proxy", "SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "1"}
    for name, value in (kept | held).items():
        monkeypatch.setenv(name, value)
    environment = request.environment(["WANDB_API_KEY"])
    assert kept.items() <= environment.items()
    assert not held.keys() & environment.keys()


def test_rays_request_asks_for_time_to_save_and_holds_none_of_the_persons_variables(cli, toy, folder):
    shown = json.loads(cli(*toy, *RAY, "backend.gpus=2", "backend.env.MINE=text", "backend.dry_run=true"))
    assert shown["request"]["runtime_env"]["env_vars"] == {"RAY_JOB_STOP_WAIT_TIME_S": "330"}
    plan = shown["code/ray.json"]
    assert plan["bundle"] == {"CPU": 4, "GPU": 2}
    assert plan["environment"]["MINE"] == "text"
    assert not folder.path.exists()


@pytest.mark.parametrize("name", ["model.safetensors", "rows.jsonl"])
def test_a_payload_that_ray_would_refuse_names_the_other_ways(tmp_path, monkeypatch, tiny_model, name):
    (tmp_path / "payload").mkdir()
    (tmp_path / "payload" / name).symlink_to(tiny_model / "model.safetensors")
    monkeypatch.setattr(launcher, "LARGEST_UPLOAD", 20_000)
    with pytest.raises(InputError, match="shared folder is mounted"):
        launcher._zipped(tmp_path / "payload", tmp_path / "payload.zip")


@pytest.mark.slow
def test_requirements_for_slurm_are_installed_at_launch_on_top_of_the_environment(tmp_path):
    (tmp_path / "code").mkdir()
    for script in SCRIPTS.glob("*.*"):
        (tmp_path / "code" / script.name).symlink_to(script)
    (tmp_path / "code/job.json").write_text(json.dumps({"token": "abc", "image_needs": [[], []]}))
    write_wheel(tmp_path, "my_extra", "1.0", "my_extra")
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    downloads.install(tmp_path, sys.executable, ["my-extra"], index)
    subprocess.run([tmp_path / "venv/bin/python", "-c", "import my_extra, yaml"], check=True, cwd="/")
    with pytest.raises(InputError, match="No matching distribution found for absent-package"):
        downloads.install(tmp_path, sys.executable, ["absent-package"], index)


def test_only_the_hub_models_of_a_run_are_downloaded_and_pickles_only_if_needed(toy, tmp_path, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    served = {
        "new/policy": ["model.safetensors", "pytorch_model.bin", "onnx/a.onnx"],
        "old/judge": ["pytorch_model.bin"],
    }

    def snapshot_download(name, revision, ignore_patterns):
        (folder := tmp_path / "hub" / name / str(revision)).mkdir(parents=True, exist_ok=True)
        for file in filter_repo_objects(served[name], ignore_patterns=ignore_patterns):
            (folder / file).touch()
        return folder

    run = runs.compose(*toy, "reward=reward_model", "reward.terms.reward_model.model=old/judge")
    state = {"model": {"base": "new/policy", "revision": "abc"}, "baseline": {"base": "/local", "revision": None}}
    monkeypatch.setattr("grpo_recipes.store.folder.RunFolder.read_state", lambda _: state)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    downloads.download_models(run)
    stored = {str(file.relative_to(tmp_path / "hub")) for file in runs.file_contents(tmp_path / "hub")}
    assert stored == {"new/policy/abc/model.safetensors", "old/judge/None/pytorch_model.bin"}
