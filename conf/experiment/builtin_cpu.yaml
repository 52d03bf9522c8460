# @package _global_
# python -m grpo_recipes experiment=builtin_cpu
defaults:
  - override /model: smollm2_135m
  - override /dataset: builtin
  - override /reward: tool_call_graded
  - override /method: sft_grpo
  - override /strategy: lora_attention

model:
  dtype: fastest
# One application with six tools. Its system text is the same in every row, and is computed once for a whole step.
dataset:
  tools: 6
  rows: 500
  same_tools: true
batch:
  prompts_per_step: 6
eval:
  size: 64
  batch_size: 64
sft:
  max_steps: 28
  per_device_train_batch_size: 8
  learning_rate: 1.0e-3
trainer:
  max_steps: 4
  num_generations: 4
  temperature: 1.0
  # At 1e-4, these few steps can undo some of what SFT has taught.
  learning_rate: 3.0e-5
  lr_scheduler_type: warmup_stable_decay
  lr_scheduler_kwargs:
    num_decay_steps: 2
  max_completion_length: 38
  activation_checkpointing: false
  save_steps: 10
