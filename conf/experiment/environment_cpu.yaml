# @package _global_
# python -m grpo_recipes experiment=environment_cpu
defaults:
  - override /model: smollm2_135m
  - override /dataset: orders
  - override /reward: state
  - override /tools: mcp
  - override /method: sft_grpo

model:
  dtype: fastest
tools:
  use:
    mcp:
      command: [python, -m, grpo_recipes.tools.orders_server]
      allow: [find, cancel, set_city, set_quantity]
      reset_tool: reset
      state_tool: state
      # The server keeps each episode's orders apart, so one process serves them all.
      shared_session: true
  max_turns: 4
  max_turn_tokens: 48
prompt:
  tool_style: brief
batch:
  prompts_per_step: 4
eval:
  size: 96
  batch_size: 96
sft:
  max_steps: 50
  per_device_train_batch_size: 6
  learning_rate: 1.0e-3
trainer:
  max_steps: 8
  num_generations: 4
  temperature: 1.0
  learning_rate: 5.0e-5
  max_completion_length: 256
  activation_checkpointing: false
