stages:
  grpo:
    _target_: grpo_recipes.training.distill.Distill
    reward_weight: 0.0
