# @package _global_
# python -m grpo_recipes experiment=orchestrator_cpu
defaults:
  - override /model: smollm2_135m
  - override /dataset: generated
  - override /reward: orchestrator
  - override /tools: calculator

dataset:
  task: calculation
prompt:
  tool_style: brief
  # With the default example, of another tool, a model this small invents a name for each question, and is never right.
  # After one marked answer it still echoes the result. The last example ends with its call, or it would seldom try one.
  tools_text: |-
    You can call these tools:
    <tools>
    {tools}
    </tools>
    To use a tool, reply with its call alone, and you get its result. Then reply with "Answer:" and the result.
    Examples:
    user
    What is 81 / 27?
    assistant
    <tool_call>
    {"name": "calculator", "arguments": {"expression": "81 / 27"}}
    </tool_call>
    user
    <tool_response>
    3
    </tool_response>
    assistant
    Answer: 3
    user
    What is 15 * 6?
    assistant
    <tool_call>
    {"name": "calculator", "arguments": {"expression": "15 * 6"}}
    </tool_call>
    user
    <tool_response>
    90
    </tool_response>
    assistant
    Answer: 90
    user
    A bus has 40 seats, and 12 are added. How many are there?
    assistant
    <tool_call>
    {"name": "calculator", "arguments": {"expression": "40 + 12"}}
    </tool_call>
reward:
  terms:
    latency:
      budget: 300
tools:
  max_turns: 2
  max_turn_tokens: 40
batch:
  prompts_per_step: 3
eval:
  size: 64
trainer:
  max_steps: 30
  learning_rate: 3.0e-4
  scale_rewards: none
  max_completion_length: 112
  activation_checkpointing: false
  save_steps: 10
