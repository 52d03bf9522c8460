defaults:
  - sft
  - grpo
