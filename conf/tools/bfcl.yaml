use:
  bfcl:
    _target_: grpo_recipes.tools.bfcl.Bfcl
# BFCL allows 20 steps with calls in each turn, and limits neither the calls of a step nor their results.
max_turns: 21
max_calls_per_turn: 100
max_output_chars: 100000
