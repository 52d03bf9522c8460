stages:
  grpo:
    _target_: grpo_recipes.training.guided.Guided
    weight: 1.0
