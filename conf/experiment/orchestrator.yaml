# @package _global_
# The values of OpenJarvis's orchestrator trainer, which names no data.
# python -m grpo_recipes experiment=orchestrator dataset.path=questions.jsonl tools.use.web_search.documents=./notes
defaults:
  - override /model: qwen3_1_7b
  - override /dataset: file
  - override /reward: orchestrator
  - override /strategy: full
  - override /tools: all

dataset:
  task: text
prompt:
  max_tokens: 24000
reward:
  terms:
    energy:
      weight: 0.0
strategy:
  reference_8bit: true
tools:
  max_turns: 10
batch:
  prompts_per_step: 16
trainer:
  num_train_epochs: 10
  num_generations: 8
  max_completion_length: 8768
  learning_rate: 1.0e-6
  warmup_steps: 0
  max_grad_norm: 1.0
  temperature: 1.0
  beta: 1.0e-4
  epsilon: 0.2
  # Scaled by group, small differences in cost would weigh as much as a right answer.
  scale_rewards: batch
  activation_checkpointing: true
  save_strategy: epoch
  save_total_limit: 3
