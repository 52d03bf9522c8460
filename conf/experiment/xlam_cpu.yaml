# @package _global_
# python -m grpo_recipes experiment=xlam_cpu
defaults:
  - override /model: smollm2_360m
  - override /dataset: xlam
  - override /reward: tool_call_graded
  - override /method: sft
  - override /strategy: lora_attention

dataset:
  max_tools_chars: 1200
augment:
  decline: 0.6
prompt:
  # The gold answers show the form of a call, so the text needs no example, and each row is shorter.
  tools_text: |-
    Call the tool that fits the request. If none fits, say so.
    <tools>
    {tools}
    </tools>
batch:
  prompts_per_step: 2
  max_tokens: 2048
eval:
  size: 96
sft:
  max_steps: 48
  per_device_train_batch_size: 3
  learning_rate: 8.0e-4
# For the other methods, apart from the limit on a reply's length.
trainer:
  max_steps: 40
  learning_rate: 2.0e-4
  max_completion_length: 96
  activation_checkpointing: false
  save_steps: 10
