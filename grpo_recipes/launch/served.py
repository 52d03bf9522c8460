"""`eval eval.endpoint=URL`: evaluates what a server answers. It runs in this process, and loads no model."""

from pathlib import Path

from grpo_recipes.chat.families import family_of
from grpo_recipes.core.errors import InputError, ServiceError, first_line
from grpo_recipes.core.example import Collection
from grpo_recipes.data.prepare import PreparedData, prepare_data, stored_data
from grpo_recipes.evaluation.endpoint_client import Endpoint
from grpo_recipes.evaluation.kept_replies import KeptReplies, digest_of
from grpo_recipes.launch.asking import ask_servers
from grpo_recipes.launch.checks.answers import NO_TEST_ROWS, check_rewards, check_test_size
from grpo_recipes.launch.checks.free_text import check_free_text
from grpo_recipes.launch.checks.gate import check_gate
from grpo_recipes.launch.checks.servers import check_servers
from grpo_recipes.launch.checks.tools import check_gold_calls
from grpo_recipes.launch.findings import Findings
from grpo_recipes.launch.new_folder import new_state, write_inputs
from grpo_recipes.launch.stored import Stored
from grpo_recipes.reports.gate import result_of
from grpo_recipes.reports.run_report import update_report
from grpo_recipes.reports.summary import describe_result
from grpo_recipes.run.changes import with_settings
from grpo_recipes.run.chat_style import with_syntax
from grpo_recipes.run.limits import fit_limits
from grpo_recipes.run.models import ModelSource, find_model
from grpo_recipes.run.run import Run
from grpo_recipes.run.training_history import trained_on
from grpo_recipes.store.files import is_in_use
from grpo_recipes.store.folder import Result
from grpo_recipes.store.lock import holder, lock_folder
from grpo_recipes.system.noise import captured_noise
from grpo_recipes.system.signals import RewardsDown
from grpo_recipes.system.text import visible


def evaluate_endpoint(run: Run, stored: Stored | None, model: str | None) -> Result:
    """`stored` is the run whose rows are meant. Without a `model`, the server must have only one."""
    if run.origin.choices.get("backend", "local") != "local" and not stored:
        raise InputError("eval.endpoint: the requests are sent from this machine. Leave out `backend`.")
    if run.backend.dry_run:
        print(f"It would ask {run.eval.endpoint} for the held-out rows' answers.")
        return Result("dry_run", None, run.folder.path, None)
    found = Findings(run)
    with captured_noise():
        data = _rows(run, stored)
    # A server's calls are JSON with types of their own, which a syntax without quotes would lose.
    syntax = run.reward.call_syntax
    run = with_syntax(run, syntax if family_of(syntax).is_portable and syntax != "auto" else "hermes")
    if not stored:
        run = fit_limits(run, data.examples)
    if not (stored and stored.run.tools.use):
        found.check(check_gold_calls, run, data.examples)
    found.check(check_rewards, run, data.examples or None)
    found.check(check_free_text, run, data.examples, stored.run.reward.free_text if stored else ())
    found.check(check_test_size, data.splits["test"])
    if not data.splits["test"]:
        found.problems.append(NO_TEST_ROWS)
    has_baseline = bool(stored or run.eval.baseline or run.eval.baseline_endpoint)
    found.check(check_gate, run, data.splits["test"], has_baseline)
    found.check(check_servers, run, has_baseline)
    found.refuse()
    name = model or Endpoint(run).only_model()
    run = run.model_copy(update={"model": run.model.model_copy(update={"id": name, "revision": None})})
    if run.eval.baseline_endpoint and not run.eval.baseline:
        run = with_settings(run, {"eval.baseline": Endpoint(run, "baseline").only_model()})
    _refuse_used_folder(run)
    with lock_folder(run.folder.path):
        _prepare_folder(run, data, stored, found.warnings)
        print(f"Asking {name} at {run.eval.endpoint} for {len(data.examples)} held-out rows.", flush=True)
        if run.eval.baseline_endpoint:
            print(f"Then {visible(str(run.eval.baseline))} at {run.eval.baseline_endpoint} gets the same rows.")
        _print_warnings(found.warnings)
        replies_file = _replies_file(run, data)
        kept = KeptReplies(replies_file)
        if len(kept):
            print(f"Going on with the replies of an earlier attempt. To ask afresh, delete {replies_file}.", flush=True)
        try:
            warnings = ask_servers(run, stored, kept, is_named=bool(model))
        except (InputError, ServiceError, RewardsDown, KeyboardInterrupt) as error:
            run.folder.update_state(status="failed", reason=first_line(error), phase=None)
            if replies_file.stat().st_size:
                print("The replies so far are kept, and the same command goes on from there.", flush=True)
            if isinstance(error, RewardsDown):
                raise ServiceError(f"The evaluation was ended by {error}") from None
            raise
        _print_warnings(warnings)
        run.folder.update_state(status="finished", phase=None, warnings=[*found.warnings, *warnings])
        for file in run.folder.path.glob("replies-*.jsonl"):
            file.unlink()
        update_report(run.folder)
    result = result_of(run.folder)
    print(describe_result(result), flush=True)
    return result


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}")


def _rows(run: Run, stored: Stored | None) -> PreparedData:
    if stored and stored.has_rows_for(run):
        data = stored_data(stored.folder, None, for_training=False)
        # Those show what training has cost the run's first model, which no server is compared with.
        return data.without("earlier")
    source = find_model(str(stored.folder.path), None) if stored else None
    tokenizer = source.load_tokenizer(run) if source else None
    seen = trained_on(source) if source else set()
    needs_rows = not run.eval.dataset or run.eval.validation_size or run.eval.keep_best
    collection = run.load_examples() if needs_rows else Collection([], [])
    return prepare_data(run, collection, tokenizer, seen, False, run.load_test_examples())


def _replies_file(run: Run, data: PreparedData) -> Path:
    """Its name stands for all that shapes a reply."""
    settings = run.to_settings()
    asked = {name: settings["eval"][name] for name in ("endpoint", "baseline", "max_tokens", "request")}
    if run.eval.baseline_endpoint:
        asked["baseline_server"] = [run.eval.baseline_endpoint, run.eval.baseline_request]
    limits = [settings["tools"], run.max_completion_tokens, run.reward.call_syntax]
    file = run.folder.path / f"replies-{digest_of([asked, run.model.id, limits, data.fingerprint])}.jsonl"
    # Without output_dir, each attempt gets a new folder beside the earlier ones.
    if not (file.exists() or any(text.startswith("output_dir=") for text in run.origin.overrides)):
        for earlier in sorted(run.folder.path.parent.glob(f"*/{file.name}")):
            if not holder(earlier.parent):
                earlier.replace(file)
    return file


def _refuse_used_folder(run: Run) -> None:
    """Only an attempt that did not finish is replaced."""
    folder = run.folder
    if folder.state.exists() and not folder.evaluation.exists() and Run.from_folder(folder).eval.endpoint:
        return
    if is_in_use(folder.path):
        raise InputError(f"output_dir={folder.path} is in use. Choose a new or empty folder.")


def _prepare_folder(run: Run, data: PreparedData, stored: Stored | None, warnings: list[str]) -> None:
    earlier = [str(stored.folder.path), *stored.state["model"]["earlier_runs"]] if stored else []
    state = new_state(
        run, "eval", ModelSource(run.model.id, None, None, f"{run.eval.endpoint} {run.model.id}", earlier), data
    )
    state.update({"status": "running", "phase": "asking the server", "warnings": warnings, "device": "server"})
    write_inputs(run, state, data)
