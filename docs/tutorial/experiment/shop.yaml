# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /dataset: file
  - override /reward: tool_call_graded

dataset:
  path: calls.jsonl
prompt:
  tool_style: brief
batch:
  prompts_per_step: 2
trainer:
  max_steps: 24
  learning_rate: 3.0e-4
  max_completion_length: 36
  activation_checkpointing: false
