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
  learning_rate: 1.0e-6
