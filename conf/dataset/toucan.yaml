_target_: grpo_recipes.data.toucan.load
hub_id: Agent-Ark/Toucan-1.5M
config: Qwen3
path: null
max_rows: 2000
single_call: false
no_call_turns: false
where: null
