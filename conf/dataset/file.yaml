# docs/data.md lists the formats.
_target_: grpo_recipes.data.file.load
path: null
config: null
split: null
max_rows: null
encoding: null
columns: {}
tools: null
single_call: false
no_call_turns: true
task: auto
instruction: null
fields: null
split_column: null
ignore_columns: []
sheet: null
where: null
