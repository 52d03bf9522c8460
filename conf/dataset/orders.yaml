_target_: grpo_recipes.data.orders.generate
rows: 1200
hold_out: 0.2
