from grpo_recipes.backends.job import JobState

__all__ = ["JobState"]
