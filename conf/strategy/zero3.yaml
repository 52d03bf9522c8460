# @package _global_
strategy:
  deepspeed:
    zero_optimization:
      stage: 3
      overlap_comm: true
      contiguous_gradients: true
      reduce_bucket_size: auto
      stage3_prefetch_bucket_size: auto
      stage3_param_persistence_threshold: auto
      stage3_gather_16bit_weights_on_model_save: true
    bf16:
      enabled: auto
    gradient_clipping: auto
    gradient_accumulation_steps: auto
    train_batch_size: auto
    train_micro_batch_size_per_gpu: auto
trainer:
  # At 1e-6, most weights move by less than bfloat16 can hold.
  learning_rate: 3.0e-6
