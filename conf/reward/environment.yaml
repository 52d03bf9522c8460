terms:
  environment:
    _target_: grpo_recipes.rewards.environment.own_reward
    weight: 1.0
