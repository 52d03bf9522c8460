# @package _global_
method:
  stages:
    sft:
      _target_: grpo_recipes.training.sft.Sft

sft:
  max_steps: ${steps_unless_epochs:100,${oc.select:sft.num_train_epochs,null}}
  learning_rate: ${with_lora:${strategy.lora},2.0e-4,1.0e-5}
  lr_scheduler_type: linear
  save_steps: null
  save_total_limit: 1
