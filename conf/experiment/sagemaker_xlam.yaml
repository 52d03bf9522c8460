# @package _global_
# Hugging Face's "Improve tool calling with GRPO on Amazon SageMaker". It is a wiring test: at 1e-8 nothing is learned.
# python -m grpo_recipes experiment=sagemaker_xlam
defaults:
  - override /model: smollm3
  - override /dataset: xlam
  - override /reward: tool_call
  - override /strategy: zero3
  - override /backend: sagemaker

dataset:
  single_call: true
  train_size: 2000
  split_seed: 42
augment:
  decline: 0
eval:
  max_size: 256
strategy:
  saved_dtype: bfloat16
# The recipe's table gives bare JSON the full reward.
reward:
  strict: false
# On 8 GPUs this derives the recipe's 2 completions per device and 8 accumulation steps.
batch:
  prompts_per_step: 16
guards:
  collapse:
    patience: 1
    spare_improving: false
trainer:
  max_steps: 50
  num_generations: 8
  learning_rate: 1.0e-8
  lr_scheduler_type: linear
  warmup_steps: 0
  max_grad_norm: 0.05
  beta: 0.1
  loss_type: dapo
  scale_rewards: batch
  mask_truncated_completions: false
  activation_checkpointing: true
  activation_checkpointing_kwargs:
    use_reentrant: false
  temperature: 0.7
  top_p: 1.0
  top_k: 0
  min_p: null
  repetition_penalty: 1.05
  max_completion_length: 128
  generation_kwargs:
    renormalize_logits: true
    remove_invalid_values: false
