use:
  home:
    _target_: grpo_recipes.tools.home.Home
