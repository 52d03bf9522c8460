_target_: grpo_recipes.data.builtin.generate
rows: 2000
tools: 20
distractors: 2
hold_out: 0.3
