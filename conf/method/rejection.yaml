stages:
  grpo:
    _target_: grpo_recipes.training.rejection.Rejection
    equal_prompts: true
