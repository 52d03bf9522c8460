# Each call is answered from the logged conversation. `tools.writes` must name the tools that change something.
use:
  log:
    _target_: grpo_recipes.tools.log.LoggedTools
    free_text: ${reward.free_text}
