# @package _global_
trainer:
  # At 1e-6, most weights move by less than bfloat16 can hold.
  learning_rate: 3.0e-6
