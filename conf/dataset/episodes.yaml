_target_: grpo_recipes.data.episodes.generate
rows: 1000
prompt: ""
