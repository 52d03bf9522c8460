terms:
  bfcl:
    _target_: grpo_recipes.rewards.environment.bfcl
    weight: 1.0
