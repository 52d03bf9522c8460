# docs/remote-jobs.md explains these.
_target_: grpo_recipes.backends.slurm.launcher.Slurm
partition: null
account: null
time: null
gpus: 1
gpu_type: null
cpus: 8
memory: 64G
sbatch: {}
setup: []
python: null
offline: true
grace_seconds: 300
max_restarts: 20

wait: true
poll_seconds: 15
env: {}
secrets: {}
plain_secrets: []
index_url: null
requirements: []
files: []
