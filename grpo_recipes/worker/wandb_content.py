"""What W&B is told of a run. Without `wandb.log_text` that is figures and single words, and never free text."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, cast

from grpo_recipes.config.typed_keys import is_sent_as_typed
from grpo_recipes.core.errors import first_line
from grpo_recipes.evaluation.harm import prompting_if_better, tone
from grpo_recipes.run.run import Run
from grpo_recipes.store.files import read_lines
from grpo_recipes.system.secrets import HIDDEN, flatten, redact_for_others

# Such as `cosine`, `ml.p4d.24xlarge` or `grpo_recipes.data.xlam.load`. No address, path or phone number has this form.
_WORD = re.compile(r"[A-Za-z_][\w.-]{0,99}", re.ASCII)
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+", re.ASCII)
_ON_THE_HUB = re.compile(r"^model\.id$|\.hub_id$")
# The names of the other kinds of parts, such as tools, come from the rows.
_PARTS_WITH_OUR_NAMES = ("calls", "category", "dataset", "tools")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[object]]


def config_of(run: Run) -> dict[str, Any]:
    settings = run.shown_settings()
    choices = {f"{group}_choice": name for group, name in settings.pop("origin")["choices"].items()}
    return _sent(run, "", settings) | choices


def name_of(run: Run, folder_name: str) -> str:
    """A sweep names a point after its values, and those may be prompts."""
    if run.wandb.name:
        return run.wandb.name
    if not run.origin.sweep:
        return folder_name
    sent = flatten(config_of(run))
    withheld = [
        path.rpartition(".")[2] for path, value in flatten(run.to_settings()).items() if sent.get(path) != value
    ]
    first = re.search(rf"(^|[+.])({'|'.join(map(re.escape, withheld))})-", folder_name)
    return folder_name[: first.end()] + _digest(folder_name) if first else folder_name


def figures_in(values: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def summary_of(run: Run) -> dict[str, Any]:
    evaluation = cast(dict[str, Any], run.folder.read_evaluation() or {})
    # There may be hundreds of tools, so those are only in the table.
    parts = [part for part in evaluation.get("parts", []) if part["by"] != "tool"]
    if not run.wandb.log_text:
        parts = [part for part in parts if part["by"] in _PARTS_WITH_OUR_NAMES]
    evaluation["parts"] = {redact_for_others(f"{part['by']}/{part['name']}"): part for part in parts}
    evaluation["stages"] = {stage["name"]: stage for stage in evaluation.get("stages", [])}
    earlier = evaluation.pop("earlier", {}) | {"parts": None}
    splits = {"validation": evaluation.pop("validation", None), "earlier": earlier, "test": evaluation}
    summary: dict[str, Any] = {name.replace(".", "/"): value for name, value in figures_in(flatten(splits)).items()}
    if "best_stage" in evaluation:
        summary["test/best_stage"] = evaluation["best_stage"]
    verdict = run.folder.read_evaluation()
    if verdict and "prompted" in verdict:
        summary["test/verdict"] = tone(verdict)
        summary["test/verdict_against"] = "prompted" if prompting_if_better(verdict) else "untrained"
    state = run.folder.read_state()
    # With None, a resumed run would keep the reason of an earlier attempt.
    return summary | {"status": state["status"], "reason": _reason(run, state["reason"]) if state["reason"] else ""}


def failure(run: Run, error: BaseException) -> dict[str, str]:
    return {"status": "failed", "reason": f"{type(error).__name__}: {_reason(run, first_line(error))}"}


def tables_of(run: Run) -> dict[str, Table]:
    """Even a table of figures is text, since the client sends it with the path of the run's folder."""
    if not run.wandb.log_text:
        return {}
    evaluation = cast(dict[str, Any], run.folder.read_evaluation() or {})
    tables = {}
    parts = evaluation.get("parts")
    if parts:
        tables["parts"] = Table(["by", "name", "rows", "before", "after"], [_part_row(part) for part in parts])
    samples = read_lines(run.folder.samples)
    if samples:
        tables["completions"] = _completions(samples, "reward" if "mean_reward" in evaluation["after"] else "correct")
    return tables


def _reason(run: Run, text: str) -> str:
    """It may quote a row, an answer or a server."""
    return redact_for_others(text) if run.wandb.log_text else "see run.json"


def _sent(run: Run, path: str, value: Any) -> Any:
    """A text that stays here leaves a short digest, by which W&B can still group the runs that share it."""
    if isinstance(value, dict):
        return {_sent_name(run, name): _sent(run, f"{path}.{name}".lstrip("."), item) for name, item in value.items()}
    if isinstance(value, list):
        return [_sent(run, path, item) for item in value]
    if not isinstance(value, str) or value in ("", HIDDEN):
        return value
    text = redact_for_others(value)
    is_name = _WORD.fullmatch(text) or (_ON_THE_HUB.search(path) and _is_on_the_hub(run, path, text))
    if run.wandb.log_text or (is_name and not is_sent_as_typed(path)):
        return text
    return f"<text {_digest(text)}>"


def _sent_name(run: Run, name: object) -> str:
    """A reward's own table may have texts as its keys."""
    text = redact_for_others(str(name))
    return text if run.wandb.log_text or _WORD.fullmatch(text) or len(text) < 4 else f"<text {_digest(text)}>"


def _is_on_the_hub(run: Run, path: str, text: str) -> bool:
    """A relative path has the same form."""
    is_folder = path == "model.id" and not run.folder.read_state()["model"]["revision"]
    return bool(_HUB_NAME.fullmatch(text)) and not is_folder


def _digest(text: str) -> str:
    """It is too short to confirm a guess at a phone number or a password."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:4]


def _part_row(part: dict[str, Any]) -> list[object]:
    sides = (part["before"], part["after"])
    scores = [side.get("correct", side.get("mean_reward")) if side else None for side in sides]
    return [part["by"], redact_for_others(part["name"]), part["n"], *scores]


def _completions(samples: list[dict[str, Any]], outcome: str) -> Table:
    sides = [side for side in ("before", "after") if samples[0][side]]
    table = Table(["id", "split", "prompt"], [])
    for side in sides:
        table.columns.extend([side, f"{side}_{outcome}"])
    for sample in samples:
        row: list[object] = [sample["id"], sample["split"], redact_for_others(sample["prompt"])]
        for side in sides:
            row += [redact_for_others(_transcript(sample[side])), sample[side][outcome]]
        table.rows.append(row)
    return table


def _transcript(answer: dict[str, Any]) -> str:
    messages = answer.get("episode", {}).get("messages", ())
    return "\n".join(f"{message['role']}: {message['content']}" for message in messages) or answer["completion"]
