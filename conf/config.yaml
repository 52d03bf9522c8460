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

augment:
  # Every row of xLAM needs a call, so a model that sees only those learns to call whatever is asked.
  decline: ${if_equal:${dataset._target_},grpo_recipes.data.xlam.load,0.1,0.0}

# The plan works out what is `auto` from the devices and the rows. docs/training.md has the rules.
trainer:
  max_steps: ${steps_unless_epochs:auto,${oc.select:trainer.num_train_epochs,null}}
  num_generations: 8
  max_completion_length: 256
  temperature: 0.8
  beta: 0.0
  warmup_steps: auto
  # The rate is constant after the warm-up, so a run that is extended equals one that was longer from the start.
  lr_scheduler_type: auto
  activation_checkpointing: auto
  disable_dropout: true
  # With null, checkpoints go by the clock.
  save_steps: null
  save_total_limit: 2

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .
