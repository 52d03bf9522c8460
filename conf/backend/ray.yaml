# docs/remote-jobs.md explains these.
_target_: grpo_recipes.backends.ray.launcher.Ray
address: http://127.0.0.1:8265
storage: null
storage_endpoint: null
mount: null
gpus: 1
cpus: 4
resources: {}
scale_up_minutes: 15
grace_seconds: 300
max_restarts: 3

wait: true
poll_seconds: 5
env: {}
secrets: {}
index_url: null
requirements: []
files: []
