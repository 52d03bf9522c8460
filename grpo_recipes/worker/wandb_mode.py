"""Decides whether and where a run logs to W&B, by asking W&B's own settings and its reader of logins."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from grpo_recipes.core.errors import first_line
from grpo_recipes.run.run import Run
from grpo_recipes.system.secrets import redact_for_others

Mode = Literal["online", "offline", "disabled"]
# Each of these holds a login, or the path of one.
LOGIN_VARIABLES = ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE")
_MODES: dict[str, Mode] = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}


@dataclass(frozen=True)
class Wish:
    """What the person wants, which a missing login may still prevent. `login` says where that was found."""

    mode: Mode
    reason: str
    host: str = ""
    entity: str | None = None
    login: str | None = None
    is_usual_host: bool = True
    # Nobody chose the mode: it follows from there being no login.
    is_for_lack_of_login: bool = False


@dataclass(frozen=True)
class Choice:
    mode: Mode
    reason: str
    warning: str | None = None


def find_wish(run: Run, variables: Mapping[str, str], job_login: str | None = None) -> Wish:
    """`variables` are those that the worker has. `job_login` is a login that only a remote job will have."""
    if run.wandb.mode == "disabled":
        return Wish("disabled", "wandb.mode=disabled")
    try:
        return _ask_wandb(run, variables, job_login)
    except Exception as error:  # The client raises many unrelated types.
        cause = error.errors()[0]["msg"] if hasattr(error, "errors") else first_line(error)
        return Wish("disabled", redact_for_others(f"W&B cannot use its settings or its login ({cause})"))


def choose_mode(run: Run) -> Choice:
    """For a worker that has this process's environment."""
    wish = find_wish(run, os.environ)
    if wish.mode == "online" and not wish.login:
        warning = f"W&B has no login for {wish.host}, so it logs offline. Run `wandb login`, or pass on WANDB_API_KEY."
        return Choice("offline", f"there is no login for {wish.host}. Run `wandb login`", warning)
    return Choice(wish.mode, wish.reason)


def describe_choice(run: Run, wish: Wish, choice: Choice) -> str:
    """The plan's line."""
    if choice.mode == "disabled":
        return f"disabled: {choice.reason}"
    sent = "with prompts and answers" if run.wandb.log_text else "figures only"
    if choice.mode == "offline":
        return f"offline, {sent}: {choice.reason}"
    project = "/".join(filter(None, [wish.entity, run.wandb.project]))
    return f"online at {wish.host}, project {project}, {sent}: {choice.reason}"


def _ask_wandb(run: Run, variables: Mapping[str, str], job_login: str | None) -> Wish:
    import wandb
    from wandb.sdk.lib.wbauth import read_netrc_auth

    # These are the steps of `wandb.setup()`, which would also start a process and keep its answer for good.
    home = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(settings_system=str(home / "settings"), quiet=True)
    settings.update_from_system_settings()
    settings.update_from_env_vars({name: value for name, value in variables.items() if value})

    login = job_login or next((name for name in LOGIN_VARIABLES if variables.get(name)), None)
    if not login and (settings.api_key or read_netrc_auth(host=settings.base_url)):
        login = "`wandb login`"
    place = {
        "host": settings.base_url,
        "entity": run.wandb.entity or settings.entity,
        "login": login,
        "is_usual_host": "base_url" not in settings.model_fields_set,
    }
    if run.wandb.mode != "auto":
        return Wish(run.wandb.mode, f"wandb.mode={run.wandb.mode}", **place)
    if variables.get("WANDB_MODE"):
        return Wish(_MODES.get(settings.mode, "online"), f"WANDB_MODE={settings.mode}", **place)
    if settings.mode in _MODES:
        undo = "wandb enabled" if settings.mode == "disabled" else "wandb online"
        return Wish(_MODES[settings.mode], f"W&B's settings file says so, until you run `{undo}`", **place)
    if login:
        return Wish("online", f"there is a login from {login}", **place)
    if {"wandb", "all"}.intersection(run.reporters):
        return Wish("online", "trainer.report_to asks for it", **place)
    reason = f"there is no login for {settings.base_url}. Run `wandb login`"
    return Wish("disabled", reason, is_for_lack_of_login=True, **place)
