"""What a run takes over from the run whose model it continues: the rows on which that model was tested."""

from collections.abc import Iterator
from pathlib import Path

from grpo_recipes.core.example import Example
from grpo_recipes.core.finding import Finding
from grpo_recipes.data.earlier import carry_over
from grpo_recipes.data.pseudonyms import pseudonymized
from grpo_recipes.run.models import ModelSource
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import DamagedFile
from grpo_recipes.store.folder import RunFolder


def earlier_rows(run: Run, model: ModelSource) -> list[Example]:
    """Its validation rows are not among them, since they chose the model and so flatter it."""
    last = _last_run(run, model)
    if not last or _obstacle(run, last):
        return []
    latest, older = ([row.example for row in last.read_split(name)] for name in ("test", "earlier"))
    rows = carry_over(latest, older, run.eval.max_size)
    if run.dataset.pseudonymize and not Run.from_folder(last).dataset.pseudonymize:
        return [row for row in pseudonymized(rows) if isinstance(row, Example)]
    return rows


def check_last_run(run: Run, model: ModelSource) -> Iterator[Finding]:
    last = _last_run(run, model)
    obstacle = _obstacle(run, last) if last else None
    if last and obstacle:
        yield Finding(
            f"The test rows of {last.path} cannot show whether the model regresses, because {obstacle}. "
            "To go without them, set eval.earlier=false.",
            refuses=run.eval.no_worse,
        )


def _last_run(run: Run, model: ModelSource) -> RunFolder | None:
    return RunFolder(Path(model.earlier_runs[0])) if run.eval.earlier and model.earlier_runs else None


def _obstacle(run: Run, last: RunFolder) -> str | None:
    try:
        theirs = Run.from_folder(last)
        counts = last.read_state()["data"]["rows"]
        for name in ("test", "earlier"):
            if len(last.read_split(name)) != counts.get(name, 0):
                return f"{last.split(name)} is missing or cut short"
    except DamagedFile as error:
        return f"{error.path} cannot be read"
    if _judge(theirs) != _judge(run):
        return f"they were judged by {_judge(theirs)}, and this run has {_judge(run)}"
    if run.dataset.pseudonymize and not theirs.dataset.pseudonymize:
        return "they hold the personal data that dataset.pseudonymize keeps out of this run"
    if theirs.dataset.pseudonymize and not run.dataset.pseudonymize:
        return "without dataset.pseudonymize they would not be recognised among the training rows"
    if run.tools.use and not theirs.tools.use:
        return "they are single turns, and this run plays episodes"
    lacking = theirs.tools.use.keys() - run.tools.use.keys()
    if lacking:
        return f"they need the live tools {', '.join(sorted(lacking))}"
    return None


def _judge(run: Run) -> str:
    judge = run.reward.judge or next(iter(run.reward.terms.values()), None)
    return judge.target if judge else "no reward"
