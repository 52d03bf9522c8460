terms:
  state:
    _target_: grpo_recipes.rewards.environment.final_state
    weight: 1.0
