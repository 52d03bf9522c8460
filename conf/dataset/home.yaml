_target_: grpo_recipes.data.home.generate
rows: 1500
hold_out: 0.3
