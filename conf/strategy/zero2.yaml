# @package _global_
# Every device holds the whole model, and only the gradients and the optimizer's state are sharded.
strategy:
  deepspeed:
    zero_optimization:
      stage: 2
      overlap_comm: true
      contiguous_gradients: true
      reduce_bucket_size: auto
    bf16:
      enabled: auto
    gradient_clipping: auto
    gradient_accumulation_steps: auto
    train_batch_size: auto
    train_micro_batch_size_per_gpu: auto
trainer:
  # At 1e-6, most weights move by less than bfloat16 can hold.
  learning_rate: 3.0e-6
