terms:
  llm_judge:
    _target_: grpo_recipes.rewards.llm_judge.LlmJudge
    weight: 1.0
    slow: true
    endpoint: ???
    model: ???
    rubric: ???
    mode: score
    timeout_seconds: ${reward.timeout_seconds}
