# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /dataset: file
  - override /reward: tool_call_graded
  - override /method: sft_grpo

dataset:
  path: calls.jsonl
prompt:
  tool_style: brief
batch:
  prompts_per_step: 4
sft:
  max_steps: 20
  learning_rate: 1.0e-3
trainer:
  max_steps: 3
  num_generations: 4
  max_completion_length: 36
  activation_checkpointing: false
