stages:
  grpo:
    _target_: grpo_recipes.training.grpo.Grpo
