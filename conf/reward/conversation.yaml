# With live tools, this takes the place of the default reward. docs/conversations.md has the rules.
terms:
  conversation:
    _target_: grpo_recipes.rewards.conversation.same_effect
    weight: 1.0
