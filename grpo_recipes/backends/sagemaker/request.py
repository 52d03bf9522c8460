"""Has the SDK's ModelTrainer upload a payload and create its training job."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from grpo_recipes.backends.remote.submission import Submission
from grpo_recipes.backends.sagemaker.account import Account
from grpo_recipes.backends.sagemaker.container import CHECKPOINTS, INPUTS
from grpo_recipes.backends.sagemaker.settings import SageMakerSettings
from grpo_recipes.store.events import marker

Request = dict[str, Any]

_METRICS = (
    *("step", "reward", "reward_std", "full_match_rate", "name_match_rate", "signal_rate", "loss", "grad_norm", "kl"),
    *("entropy", "completions/mean_length", "completions/clipped_ratio", "step_time"),
)
_EVENT = "before-parameter-build.sagemaker.CreateTrainingJob"


def create_job(
    settings: SageMakerSettings,
    account: Account,
    submission: Submission,
    payload: Path,
    before_sending: Callable[[Request], None],
) -> None:
    from sagemaker.core.shapes import MetricDefinition
    from sagemaker.core.training import configs
    from sagemaker.train import ModelTrainer
    from sagemaker.train.distributed import Torchrun

    def finish(params: Request, **_: Any) -> None:
        # The SDK's entry point is a shell that drops SIGTERM, and ModelTrainer has no argument for another.
        params["AlgorithmSpecification"]["ContainerEntrypoint"].insert(0, f"{INPUTS}/code/start.sh")
        params["AlgorithmSpecification"]["ContainerEntrypoint"].insert(0, "/bin/bash")
        before_sending(params)

    session, key = account.session, f"{settings.prefix.strip('/')}/{submission.remote_folder}"
    home = "/".join(filter(None, ["s3:/", session.default_bucket(), session.default_bucket_prefix, key]))
    seconds = round(settings.max_hours * 3600)
    waiting = {"max_wait_time_in_seconds": seconds + round(settings.spot_wait_hours * 3600)} if settings.spot else {}
    vpc = configs.Networking(subnets=settings.subnets, security_group_ids=settings.security_groups)
    storage = session.sagemaker_config["SageMaker"].get("TrainingJob", {})
    session.boto_session.events.register(_EVENT, finish)
    with patch.dict(os.environ, SAGEMAKER_VALIDATE_ROLE="false"):
        trainer = ModelTrainer(
            sagemaker_session=session,
            role=account.role,
            base_job_name=submission.name,
            training_image=account.image,
            source_code=configs.SourceCode(
                source_dir=str(payload / "code"), requirements="requirements.txt", entry_script="job.py"
            ),
            distributed=Torchrun(process_count_per_node=submission.hardware.processes),
            compute=configs.Compute(
                instance_type=settings.instance_type,
                instance_count=submission.hardware.nodes,
                volume_size_in_gb=settings.volume_gb,
                volume_kms_key_id=storage.get("ResourceConfig", {}).get("VolumeKmsKeyId"),
                enable_managed_spot_training=settings.spot,
            ),
            networking=vpc if settings.subnets else None,
            stopping_condition=configs.StoppingCondition(max_runtime_in_seconds=seconds, **waiting),
            input_s3_key_prefix=key,
            output_data_config=configs.OutputDataConfig(
                s3_output_path=home, kms_key_id=storage.get("OutputDataConfig", {}).get("KmsKeyId")
            ),
            checkpoint_config=configs.CheckpointConfig(s3_uri=f"{home}/checkpoints", local_path=CHECKPOINTS),
            environment=submission.environment,
            tags=[configs.Tag(key=key, value=value) for key, value in settings.tags.items()] or None,
        )
    step = f"{marker(submission.token)}step"
    trainer.with_metric_definitions(
        [
            MetricDefinition(name=metric.replace("/", ":"), regex=f'{step} .*"{metric}": ([-+0-9.e]+)')
            for metric in _METRICS
        ]
    )
    channels = [
        configs.InputData(channel_name=channel, data_source=str(payload / channel))
        for channel in ("train", "model")
        if (payload / channel).is_dir()
    ]
    trainer.train(input_data_config=channels, wait=False, logs=False)
