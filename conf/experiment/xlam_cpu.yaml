# @package _global_
# python -m grpo_recipes experiment=xlam_cpu
defaults:
  - override /model: smollm2_360m
  - override /dataset: xlam
  - override /reward: tool_call_graded
  - override /method: sft

model:
  dtype: fastest
dataset:
  single_call: true
  max_tools_chars: 1200
augment:
  decline: 0.45
  first_token_weight: 4
prompt:
  # The tools come last, so that the text before them is computed once for a whole step.
  tools_text: |-
    Reply with the call of the tool that fits the request. If none fits, say so.
    Example:
    user
    Open the red door.
    assistant
    <tool_call>
    {"name": "open_door", "arguments": {"color": "red"}}
    </tool_call>
    You can call these tools:
    <tools>
    {tools}
    </tools>
batch:
  prompts_per_step: 2
  max_tokens: 2048
eval:
  size: 96
sft:
  max_steps: 80
  warmup_steps: 2
  per_device_train_batch_size: 4
  learning_rate: 8.0e-4
# For the other methods, apart from the limit on a reply's length.
trainer:
  max_steps: 40
  learning_rate: 2.0e-4
  max_completion_length: 96
  activation_checkpointing: false
  save_steps: 10
