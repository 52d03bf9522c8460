# A model grades the words of replies that are otherwise right. Add it to the task's reward: reward=[tool_call,replies].
terms:
  replies:
    _target_: grpo_recipes.rewards.llm_judge.replies.ReplyJudge
    weight: 1.0
    slow: true
    endpoint: ???
    model: ???
    timeout_seconds: ${reward.timeout_seconds}
