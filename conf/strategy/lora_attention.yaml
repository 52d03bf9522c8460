# @package _global_
# With no adapters on the feed-forward layers, a step is quicker.
defaults:
  - lora
  - _self_

strategy:
  lora:
    alpha: 64
    target_modules: [q_proj, k_proj, v_proj, o_proj]
