# @package _global_
# docs/training.md says how to start the server, on other GPUs.
trainer:
  use_vllm: true
  vllm_mode: server
  vllm_server_base_url: http://127.0.0.1:8000
