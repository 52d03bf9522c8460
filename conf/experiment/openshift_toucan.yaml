# @package _global_
# Red Hat's "GRPO fine-tuning on Red Hat OpenShift AI".
# python -m grpo_recipes experiment=openshift_toucan backend.runtime=NAME backend.claim=NAME
defaults:
  - override /model: qwen3_4b
  - override /dataset: toucan
  - override /reward: tool_call_name_match
  - override /strategy: lora
  - override /backend: kubeflow
  - override /rollout: vllm

dataset:
  train_size: 200
eval:
  max_size: 256
prompt:
  max_tokens: 4096
strategy:
  lora:
    alpha: 8
backend:
  gpu_memory_gb: 80
batch:
  prompts_per_step: 50
trainer:
  max_steps: 5
  num_generations: 4
  learning_rate: 1.0e-5
  temperature: 0.7
  max_completion_length: 512
  loss_type: dr_grpo
  scale_rewards: none
  max_grad_norm: 0.1
  save_steps: 1
  vllm_gpu_memory_utilization: 0.45
