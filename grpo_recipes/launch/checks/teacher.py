"""Whether the teacher of `method=distill` can grade this student's tokens. No weights are read."""

from collections.abc import Iterator
from typing import Any

from grpo_recipes.core.errors import InputError, first_line, under_key
from grpo_recipes.core.finding import Finding, warning
from grpo_recipes.engine.shape import Shape, model_shape
from grpo_recipes.engine.teacher import sharing_obstacle
from grpo_recipes.launch.checks.model_files import check_model_files
from grpo_recipes.launch.checks.settings import context_of
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.state import DataSummary


def teacher_shape(run: Run, teacher: ModelSource) -> Shape:
    # The student's adapter may name layers that the teacher lacks.
    as_model = with_settings(run, {"model.id": run.teacher.model, "strategy.lora": None})
    with under_key("model.id", "teacher.model"):
        return model_shape(as_model, _config(run, teacher))


def check_teacher(
    run: Run, teacher: ModelSource, student: ModelSource, tokenizer: Any, data: DataSummary, shares: bool
) -> Iterator[Finding]:
    name, config = f"teacher.model={run.teacher.model}", _config(run, teacher)
    with under_key("model.id", "teacher.model"):
        teachers_tokenizer = teacher.load_tokenizer(run)
    _require_same_tokens(name, teachers_tokenizer.get_vocab(), tokenizer.get_vocab())
    yield from check_model_files(run, teacher, teachers_tokenizer, {}, False)

    teachers, students = (each.vocabulary(run.trusts_remote_code) for each in (teacher, student))
    if teachers < students:
        yield Finding(
            f"{name} has embeddings for {teachers:,} tokens, and the student can sample {students:,}. "
            f"Call `resize_token_embeddings({teachers})` on the student and save it, or choose another teacher."
        )
    longest = data["longest_prompt_tokens"] + run.max_completion_tokens
    if 0 < context_of(config) < longest:
        yield Finding(
            f"{name} has a context of {context_of(config)} tokens, and the longest prompt with its completion has "
            f"{longest}. Lower trainer.max_completion_length or prompt.max_tokens."
        )
    starts_as_teacher = teacher.fingerprint == student.fingerprint and len(run.method.stages) == 1
    if starts_as_teacher and not run.method.reward_weight:
        yield Finding(f"{name} is the student itself, so nothing is learned. Name a model that does the task better.")
    if teachers_tokenizer.chat_template != tokenizer.chat_template:
        yield warning(
            f"{name} has another chat template than the student. It reads the student's prompts, so it may teach "
            "worse than it answers."
        )
    obstacle = sharing_obstacle(run, config, data)
    if shares and obstacle:
        yield warning(f"{name} reads every copy of a prompt, so a step takes longer than estimated: {obstacle}.")


def _require_same_tokens(name: str, teachers: dict[str, int], students: dict[str, int]) -> None:
    differing = [token for token in teachers | students if teachers.get(token) != students.get(token)]
    if differing:
        raise InputError(
            f"{name} has another vocabulary than the student: {len(differing):,} of their tokens differ, such as "
            f"{min(differing)!r}. Choose a teacher with the same tokenizer, or let this one write rows with the verb "
            "`synthesize`."
        )


def _config(run: Run, teacher: ModelSource) -> Any:
    try:
        return teacher.load_config(run.trusts_remote_code)
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"teacher.model={run.teacher.model}: transformers cannot read it ({cause}).") from error
