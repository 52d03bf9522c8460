"""Where things go in a SageMaker container. Its nodes share no disk, and only some folders outlive it."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from grpo_recipes.backends.sagemaker.driver import CHECKPOINTS
from grpo_recipes.core.errors import InputError, first_line
from grpo_recipes.store.s3 import patient_config
from grpo_recipes.worker.remote import Node

RUN_FOLDER = "/tmp/grpo-recipes/run"
_OUTPUT = Path("/opt/ml/output")
_MODEL = Path("/opt/ml/model")


class Container(Node):
    def enter(self) -> None:
        os.environ["GRPO_RECIPES_DISK_PER_NODE"] = "1"
        for variable, secret in self.job["secrets"].items():
            value = _read_secret(variable, secret, self.job["region"])
            # The second name keeps the value out of our own messages.
            os.environ[variable] = os.environ[f"GRPO_RECIPES_{variable}_SECRET"] = value

    def receive(self) -> None:
        for path in (self.folder.path, Path(CHECKPOINTS)):
            path.mkdir(parents=True, exist_ok=True)
        if not self.folder.checkpoints.is_symlink():
            self.folder.checkpoints.symlink_to(CHECKPOINTS)

    def deliver(self) -> None:
        self.folder.copy_results(_OUTPUT / "data")
        self.folder.copy_offline_runs(_OUTPUT / "data")
        for file in self.folder.model.glob("*"):
            shutil.move(file, _MODEL / file.name)

    def fail(self, reason: str) -> None:
        # This becomes the job's FailureReason. The first rank to fail has the cause.
        with suppress(OSError), (_OUTPUT / "failure").open("x", encoding="utf-8") as file:
            file.write(reason)


def _read_secret(variable: str, secret: str, region: str) -> str:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        client = boto3.client("secretsmanager", region_name=region, config=patient_config())
        text = client.get_secret_value(SecretId=secret)["SecretString"].strip()
        # The console stores a secret as JSON pairs unless it is told otherwise.
        if not text.startswith("{"):
            return text
        pairs = json.loads(text)
        return str(pairs[variable if len(pairs) != 1 else next(iter(pairs))])
    except (BotoCoreError, ClientError) as error:
        raise InputError(
            f"backend.secrets.{variable}: the job cannot read {secret} ({first_line(error)}). "
            "Allow secretsmanager:GetSecretValue on it for the job's role."
        ) from None
    except (KeyError, ValueError):
        raise InputError(f"backend.secrets.{variable}: {secret} must be text, or JSON with that key.") from None
