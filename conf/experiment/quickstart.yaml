# @package _global_
# python -m grpo_recipes experiment=quickstart
defaults:
  - override /model: smollm2_135m
  - override /dataset: home
  - override /tools: home
  - override /reward: state
  - override /method: sft_grpo

model:
  dtype: fastest
# The other training rows say only in which state the house must end.
dataset:
  demonstrations: 32
tools:
  final_reply: false
  max_turns: 1
prompt:
  tool_style: brief
  # It is the same in every row, and is computed once for a whole step.
  tools_text: |-
    You control a home. Reply with one call of these tools:
    {tools}
batch:
  prompts_per_step: 8
  rehearsed: 4
decoding:
  candidates: 5
eval:
  size: 256
  validation_size: 64
  batch_size: 160
sft:
  max_steps: 64
  per_device_train_batch_size: 8
  learning_rate: 5.0e-4
trainer:
  max_steps: 64
  # A group's equal completions are computed once, so a large one costs little more.
  num_generations: 16
  # After SFT the model is sure of its wrong answers, and at 1 it seldom tries another.
  temperature: 2.0
  min_p: 0.02
  learning_rate: 4.0e-4
  adam_beta1: 0.8
  warmup_steps: 2
  lr_scheduler_type: linear
  max_completion_length: 40
  activation_checkpointing: false
