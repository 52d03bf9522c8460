"""Has the SDK's ModelTrainer upload a payload and create its training job."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from grpo_recipes.backends.remote.submission import Submission
from grpo_recipes.backends.sagemaker import driver
from grpo_recipes.backends.sagemaker.account import Account
from grpo_recipes.backends.sagemaker.driver import CHECKPOINTS, INPUTS
from grpo_recipes.backends.sagemaker.instances import has_local_disk
from grpo_recipes.backends.sagemaker.settings import SageMakerSettings
from grpo_recipes.store.events import marker
from grpo_recipes.system.host import temporary_environment

Request = dict[str, Any]

_METRICS = (
    *("step", "reward", "reward_std", "full_match_rate", "name_match_rate", "signal_rate", "loss", "grad_norm", "kl"),
    *("entropy", "completions/mean_length", "completions/clipped_ratio", "step_time"),
)
_SMALLEST_LOCAL_DISK_GB = 30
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

    class Trainer(ModelTrainer):
        def _resolve_staging_bucket(self) -> tuple[str, None]:
            # The SDK asks IAM about each upload, and doubles the prefix unless the role may write to the whole bucket.
            return session.default_bucket(), None

    def finish(params: Request, **_: Any) -> None:
        # The SDK's entry point is a shell that drops SIGTERM, and ModelTrainer has no argument for another.
        params["AlgorithmSpecification"]["ContainerEntrypoint"][:0] = ["/bin/bash", f"{INPUTS}/code/start.sh"]
        before_sending(params)

    session = account.session
    key = f"{settings.prefix.strip('/')}/{submission.remote_folder}"
    home = "/".join(filter(None, ["s3:/", session.default_bucket(), session.default_bucket_prefix, key]))
    seconds = round(settings.max_hours * 3600)
    waiting = {"max_wait_time_in_seconds": seconds + round(settings.spot_wait_hours * 3600)} if settings.spot else {}
    # ModelTrainer drops a whole section of the SDK's config file as soon as it is given any part of that section.
    defaults = session.sagemaker_config["SageMaker"].get("TrainingJob", {})
    vpc = defaults.get("VpcConfig", {})
    tags = {tag["Key"]: tag["Value"] for tag in defaults.get("Tags", ())} | settings.tags
    # With a local disk, SageMaker refuses a key, and a size above that of the disk.
    volume_key = defaults.get("ResourceConfig", {}).get("VolumeKmsKeyId")
    volume_gb = min(settings.volume_gb, int(submission.hardware.disk_gb or _SMALLEST_LOCAL_DISK_GB))
    shutil.copyfile(driver.__file__, payload / "code/driver.py")
    session.boto_session.events.register(_EVENT, finish)
    with temporary_environment(SAGEMAKER_VALIDATE_ROLE="false"):
        trainer = Trainer(
            sagemaker_session=session,
            role=account.role,
            base_job_name=submission.name,
            training_image=account.image,
            source_code=configs.SourceCode(
                source_dir=str(payload / "code"), command="python3 driver.py", entry_script="job.py"
            ),
            distributed=Torchrun(process_count_per_node=submission.hardware.processes),
            compute=configs.Compute(
                instance_type=settings.instance_type,
                instance_count=submission.hardware.nodes,
                volume_size_in_gb=volume_gb,
                volume_kms_key_id=None if has_local_disk(settings.instance_type) else volume_key,
                enable_managed_spot_training=settings.spot,
            ),
            networking=configs.Networking(
                subnets=settings.subnets or vpc.get("Subnets"),
                security_group_ids=settings.security_groups or vpc.get("SecurityGroupIds"),
                enable_inter_container_traffic_encryption=defaults.get("EnableInterContainerTrafficEncryption"),
            ),
            stopping_condition=configs.StoppingCondition(max_runtime_in_seconds=seconds, **waiting),
            input_s3_key_prefix=key,
            output_data_config=configs.OutputDataConfig(
                s3_output_path=home, kms_key_id=defaults.get("OutputDataConfig", {}).get("KmsKeyId")
            ),
            checkpoint_config=configs.CheckpointConfig(s3_uri=f"{home}/checkpoints", local_path=CHECKPOINTS),
            environment=defaults.get("Environment", {}) | submission.environment,
            tags=[configs.Tag(key=key, value=value) for key, value in tags.items()] or None,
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
    # Its outermost wrapper is for telemetry, and swallows KeyboardInterrupt even when that is off.
    ModelTrainer.train.__wrapped__(trainer, input_data_config=channels, wait=False, logs=False)
