# @package _global_
# python -m grpo_recipes experiment=verifier_cpu
defaults:
  - schema_cpu

dataset:
  task: invention
trainer:
  max_completion_length: 40
