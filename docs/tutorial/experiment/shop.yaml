# @package _global_
defaults:
  - override /model: smollm2_135m
  - override /dataset: file
  - override /tools: mcp
  - override /method: sft

model:
  dtype: fastest
dataset:
  path: log.jsonl
  where: rating > `2`
tools:
  use:
    mcp:
      command: [python, docs/tutorial/shop_server.py]
      allow: [find_order, get_order, check_stock, cancel_order, refund_order, change_city, send_invoice, open_ticket]
      reset_tool: reset
      state_tool: state
      shared_session: true
reward:
  free_text: [open_ticket.summary]
prompt:
  tool_style: brief
eval:
  prompted_examples: 0
sft:
  max_steps: 300
  per_device_train_batch_size: 5
  learning_rate: 1.0e-3
trainer:
  activation_checkpointing: false
