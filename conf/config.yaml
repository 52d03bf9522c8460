# The settings that are not named here have their defaults in grpo_recipes/config/schema.py.
defaults:
  - schema_defaults
  - _self_
  - model: smollm3
  - dataset: xlam
  - reward: tool_call
  - method: grpo
  - strategy: lora
  - backend: local
  - tools: none
  - rollout: transformers
  - experiment: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output_dir: runs/${new_run_name:}

dataset:
  split_by: conversation

prompt:
  plain_schemas: true

eval:
  # These confirm a gain of about 3 points, where 256 rows need 7.
  max_size: 1000
  keep_best_stage: true

tools:
  straggler_seconds: 2

trainer:
  # A run is 100 steps long, unless you count epochs instead.
  max_steps: ${steps_unless_epochs:100,${oc.select:trainer.num_train_epochs,null}}
  num_generations: 8
  max_completion_length: 256
  temperature: 0.8
  beta: 0.0
  # With a constant rate, a run that is extended equals one that was longer from the start.
  lr_scheduler_type: constant
  disable_dropout: true
  save_steps: 25
  save_total_limit: 2

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
