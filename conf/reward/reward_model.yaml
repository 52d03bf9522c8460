terms:
  reward_model:
    _target_: grpo_recipes.rewards.reward_model.RewardModel
    weight: 1.0
    model: ???
