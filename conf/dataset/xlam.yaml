_target_: grpo_recipes.data.xlam.load
hub_id: Salesforce/xlam-function-calling-60k
path: null
single_call: false
max_tools_chars: null
