import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.models import CONFIG_DIR


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(toy, tmp_path):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", f"--target={site}"]
    subprocess.run([sys.executable, "-m", "pip", *install, Path(__file__).parents[2]], check=True)

    def output(*command):
        environment = os.environ | {"PYTHONPATH": f"{site}:{os.environ['PYTHONPATH']}"}
        return subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True).stdout

    conf = output(sys.executable, "-c", "from grpo_recipes.config.compose import CONF; print(CONF)")
    assert conf.strip() == str(site / "grpo_recipes/conf")
    sent = "from grpo_recipes import compose; from grpo_recipes.backends.remote import payload as p; "
    sent += "print(p.job_requirements(compose(), []), *(file.name for file in p._SCRIPTS.iterdir()))"
    assert {"trl==1.20.0", "start.sh", "pod.sh", "job.py"} <= set(output(sys.executable, "-c", sent).split())
    output(site / "bin/grpo-recipes", f"--config-dir={CONFIG_DIR}", "-m", *toy, "trainer.max_steps=range(1,2)")
    assert json.loads((tmp_path / "run/max_steps-1/run.json").read_text())["status"] == "finished"
    shipped = ["hydra_plugins/grpo_recipes_launcher/__init__.py", "grpo_recipes/export/plain_calls.jinja"]
    assert all((site / name).exists() for name in shipped)
    assert (tmp_path / "run/max_steps-1/report.html").exists()
