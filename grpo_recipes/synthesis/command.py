"""The verb `synthesize`: makes attempts until there are enough rows, and keeps all that it has whenever it ends."""

import itertools
import math
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from grpo_recipes.core.errors import InputError, ServiceError
from grpo_recipes.evaluation.kept_replies import digest_of
from grpo_recipes.run.run import Run
from grpo_recipes.synthesis import summary
from grpo_recipes.synthesis.budget import Budget, BudgetSpent
from grpo_recipes.synthesis.from_prompts import FromPrompts
from grpo_recipes.synthesis.from_tools import FromTools
from grpo_recipes.synthesis.inputs import read_examples
from grpo_recipes.synthesis.options import Options
from grpo_recipes.synthesis.progress import Attempt, Progress
from grpo_recipes.synthesis.teacher import Teacher
from grpo_recipes.synthesis.world import World
from grpo_recipes.system.secrets import redact
from grpo_recipes.system.text import timespan, visible

_USUAL_ROWS = 200
# A teacher whose first attempts all fail is not paid for more.
_HOPELESS_AFTER = 20
_SECONDS_BETWEEN_SAVES = 10


def synthesize(run: Run, options: Options) -> bool:
    """Whether it finished. If not, the same command goes on."""
    if not run.teacher.endpoint:
        raise InputError(
            "teacher.endpoint: name the teacher's server, as in teacher.endpoint=http://localhost:8080/v1."
        )
    out = Path(options.out).expanduser()
    world = World(run)
    maker: FromTools | FromPrompts
    if run.dataset.options.get("path"):
        if options.states or options.examples:
            raise InputError("states and examples are for new requests. With dataset.path, each row has its own.")
        progress = Progress(out, digest_of([world.toolbox.names, list(run.reward.terms)]))
        maker = FromPrompts(world, options.min_reward, progress)
        for note in maker.notes:
            _say(f"warning: {note}")
        wanted = min(options.rows or len(maker), len(maker))
    else:
        starts = world.starts(options.states)
        examples = read_examples(options.examples) if options.examples else []
        progress = Progress(out, digest_of(sorted({digest_of(start.tools) for start in starts})))
        maker = FromTools(world, starts, examples, options.variants, progress.attempts)
        wanted = options.rows or _USUAL_ROWS
    job = _Job(run, options, maker, progress, wanted)
    job.announce()
    return options.dry_run or job.work()


class _Job:
    def __init__(
        self, run: Run, options: Options, maker: FromTools | FromPrompts, progress: Progress, wanted: int
    ) -> None:
        self._run, self._options, self._maker, self._progress, self._wanted = run, options, maker, progress, wanted
        self._budget = Budget(options, run.teacher, progress.spent)
        self._earlier = len(progress.attempts)
        self._started = self._saved = time.monotonic()

    @property
    def _rows(self) -> list[dict[str, Any]]:
        rows = (row for attempt in self._progress.attempts for row in attempt.rows)
        return list(itertools.islice(rows, self._wanted))

    def announce(self) -> None:
        budget, kept = self._budget, len(self._rows)
        if budget.spent.requests:
            _say(f"Going on from {kept} rows, which took {budget.describe(budget.spent)}.")
        if kept == self._wanted:
            return
        least = self._maker.usage_for(self._wanted - kept)
        _say(f"{self._wanted - kept} rows take about {budget.describe(least)}, if every check passes.")
        _say("A teacher that fails half of the checks needs twice as much, and one that thinks writes more.")
        if budget.is_exceeded_by(budget.spent + least):
            _say("The budget will probably run out before that.")

    def work(self) -> bool:
        with self._progress:
            teacher = Teacher(self._run, self._budget, self._progress)
            try:
                self._attempt_all(teacher)
            except BudgetSpent:
                _say("Stopped, since the next request could exceed the budget. Raise it, and the same command goes on.")
                return False
            except ServiceError as error:
                raise ServiceError(f"{error}\nThe same command goes on from here.") from None
            finally:
                self._report(teacher)
        if not self._rows:
            raise ServiceError(f"The teacher gave no usable row. {summary.advice(self._progress.attempts)}")
        is_short = len(self._rows) < self._wanted and isinstance(self._maker, FromTools)
        if is_short:
            _say(f"Stopped, since too few tasks pass. {summary.advice(self._progress.attempts)}")
        training = summary.training_command(self._run, self._options.out, "demonstration" in self._rows[0])
        _say("Read some of the rows, and then train:", f"  {training}")
        return not is_short

    def _attempt_all(self, teacher: Teacher) -> None:
        running: dict[Future[None], Attempt] = {}
        try:
            with ThreadPoolExecutor(self._run.teacher.concurrency) as pool:
                try:
                    while self._start_more(pool, teacher, running):
                        for future in wait(running, return_when=FIRST_COMPLETED).done:
                            future.result()
                            self._record(running.pop(future))
                finally:
                    # The requests under way are paid for, so their replies are awaited and kept.
                    teacher.stopping.set()
        finally:
            for future, attempt in running.items():
                if future.done() and not future.exception():
                    self._record(attempt)

    def _start_more(self, pool: ThreadPoolExecutor, teacher: Teacher, running: dict[Future[None], Attempt]) -> bool:
        """Whether any attempt is under way."""
        kept = len(self._rows)
        needed = math.ceil((self._wanted - kept) / self._maker.rows_per_attempt)
        if not kept:
            needed = min(needed, _HOPELESS_AFTER - len(self._progress.attempts[self._earlier :]))
        while len(running) < min(needed, self._run.teacher.concurrency):
            attempt = self._maker.begin()
            if not attempt:
                break
            running[pool.submit(self._maker.attempt, teacher, attempt)] = attempt
        return bool(running)

    def _record(self, attempt: Attempt) -> None:
        self._maker.end(attempt)
        self._progress.add_attempt(attempt)
        if time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            self._save()
            elapsed = timespan(self._saved - self._started)
            spent = self._budget.describe(self._budget.spent)
            print(f"{len(self._rows)}/{self._wanted} rows after {elapsed}: {spent}", file=sys.stderr, flush=True)

    def _save(self) -> None:
        self._saved = time.monotonic()
        if self._rows:
            self._progress.write_rows(self._rows)

    def _report(self, teacher: Teacher) -> None:
        self._save()
        attempts, rows = self._progress.attempts, self._rows
        for note in teacher.notes:
            _say(note)
        if attempts:
            _say(*summary.removals(attempts), *summary.coverage(attempts, self._maker.groups, self._maker.group_of))
        if self._budget.spent.requests:
            _say(f"The teacher has had {self._budget.describe(self._budget.spent)}.")
        if rows:
            _say(f"Wrote {len(rows)} model-written rows to {self._progress.out}.")


def _say(*lines: str) -> None:
    print(visible(redact("\n".join(lines))), flush=True)
