# @package _global_
# python -m grpo_recipes experiment=bfcl_multi_turn
defaults:
  - override /model: qwen3_4b
  - override /dataset: bfcl
  - override /reward: bfcl
  - override /tools: bfcl
  - override /method: sft_grpo

dataset:
  categories: [multi_turn_base, multi_turn_miss_func, multi_turn_miss_param, multi_turn_long_context]
prompt:
  max_tokens: 8192
trainer:
  max_completion_length: 16384
tools:
  max_turn_tokens: 1024
