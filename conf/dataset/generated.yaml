_target_: grpo_recipes.data.generated.generate
task: extraction
rows: 1000
hold_out: 0.3
