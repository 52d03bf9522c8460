# @package _global_
defaults:
  - override /dataset: say_yes
  - override /reward: say_yes

model:
  id: example/tiny
# An epoch is 5 steps, so the longer runs begin a second one.
dataset:
  train_size: 11
batch:
  prompts_per_step: 2
eval:
  size: 20
trainer:
  max_steps: 4
  max_completion_length: 6
  learning_rate: 1.5e-3
  save_total_limit: 1
