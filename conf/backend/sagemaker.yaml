# docs/remote-jobs.md explains these.
_target_: grpo_recipes.backends.sagemaker.launcher.SageMaker
instance_type: ml.p4d.24xlarge
region: null
role: null
bucket: null
prefix: grpo-recipes
image: null
volume_gb: 200
max_hours: 6
spot: false
spot_wait_hours: 6
subnets: []
security_groups: []
tags: {}

wait: true
poll_seconds: 10
env:
  NCCL_DEBUG: WARN
secrets: {}
plain_secrets: []
index_url: null
requirements: []
files: []
