# @package _global_
defaults:
  - override /dataset: toy
  - override /reward: toy

# An epoch is 5 steps.
dataset:
  train_size: 11
batch:
  prompts_per_step: 2
eval:
  size: 15
  prompted_examples: 0
trainer:
  max_steps: 12
  num_generations: 8
  max_completion_length: 6
  temperature: 1.0
  learning_rate: 5.0e-3
  save_steps: 3
  # A plan would choose by the memory that it knows of, and tests compare remote runs with local ones.
  activation_checkpointing: true
